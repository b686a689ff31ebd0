// libFuzzer target: the settings files of a Hugging Face folder, through to model_check.
#include "test/fuzz/fixture_folder.h"
#include "weights/families/checkpoint.h"

static void read_checkpoint(const char *folder, const char *changed) {
  (void)changed;
  Error error;
  Model *model = model_create(&error);
  if (model && checkpoint_read(model, &(Folder){.path = folder}, NULL,
                               &(LoadOptions){.tokenizer = ""}, &error))
    model_check(model, &error);
  model_destroy(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try_folder("test/fixtures", data, size, read_checkpoint);
  return 0;
}
