// libFuzzer target: each file of each kind of tokenizer, through to encoding and decoding.
#include "test/fuzz/fixture_folder.h"
#include "test/fuzz/tokenizer_exercise.h"
#include "text/tokenizer/import/files.h"

static bool try_path(const char *path) {
  Error error;
  Model *model = exercise_model();
  bool ok = tokenizer_files_attach(model, path, true, &error);
  if (ok) exercise_assets(model);
  model_destroy(model);
  return ok;
}

// A user who is refused the folder may name the one file instead.
static void read_tokenizer(const char *folder, const char *changed) {
  if (!try_path(folder)) try_path(changed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try_folder("test/tokenizers", data, size, read_tokenizer);
  return 0;
}
