// Text through every fixture tokenizer and the sentence splitter, and damage to the assets that a
// weight file would hold. It runs from the repository's root and needs no seeds.
#include "test/fuzz/tokenizer_exercise.h"
#include "text/sentences.h"
#include "text/tokenizer/import/files.h"

#include <glob.h>

enum { MAX_FIXTURES = 64, EDIT_BYTES = 3 };

static Model *models[MAX_FIXTURES];
static Tokenizer *tokenizers[MAX_FIXTURES];
static size_t fixture_count;

static void open_fixtures(void) {
  Error error;
  glob_t folders;
  if (glob("test/tokenizers/*/", 0, NULL, &folders) != 0 || folders.gl_pathc > MAX_FIXTURES)
    abort();
  for (; fixture_count < folders.gl_pathc; fixture_count++) {
    Model *model = models[fixture_count] = exercise_model();
    if (!tokenizer_files_attach(model, folders.gl_pathv[fixture_count], true, &error)) abort();
    tokenizers[fixture_count] = tokenizer_open(model, &error);
    if (!tokenizers[fixture_count]) abort();
  }
  globfree(&folders);
}

static bool fits(void *context, const char *text, size_t length) {
  (void)context;
  (void)text;
  return length < 12;
}

static void try_text(size_t fixture, Slice text) {
  Error error;
  Sentence *sentences;
  int count;
  exercise_text(models[fixture], tokenizers[fixture], text);
  if (sentences_split(text.bytes, text.length, fits, NULL, &sentences, &count, &error))
    free(sentences);
  sentences_joint(text.bytes, text.length / 2, text.bytes, text.length);
  int32_t ids[64];
  for (count = 0; count < 64 && (size_t)count < text.length; count++)
    ids[count] = (uint8_t)text.bytes[count] * (count % 2 + 1);
  exercise_decoding(tokenizers[fixture], (IdList){ids, count});
}

// An edit is a 16-bit place and a new byte. A byte left over cuts the asset short.
static void try_damage(const Model *whole, int target, const uint8_t *edits, size_t size) {
  Error error;
  Model *model = exercise_model();
  for (int i = 0; i < whole->asset_count; i++) {
    Asset asset = whole->assets[i];
    if (i == target % whole->asset_count) {
      if (size % EDIT_BYTES == 1) asset.size -= edits[size - 1] % asset.size;
      uint8_t *copy = model_allocate(model, asset.size, &error);
      if (!copy) abort();
      asset.data = memcpy(copy, asset.data, asset.size);
      for (size_t at = 0; at + EDIT_BYTES <= size; at += EDIT_BYTES)
        copy[(size_t)(edits[at] << 8 | edits[at + 1]) % asset.size] = edits[at + 2];
    }
    if (!model_add_asset(model, asset, &error)) abort();
  }
  exercise_assets(model);
  model_destroy(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!fixture_count) open_fixtures();
  if (size < 2 || !fixture_count) return 0;
  size_t fixture = data[0] % fixture_count;
  if (data[1] < 128)
    try_text(fixture, (Slice){(const char *)data + 2, size - 2});
  else
    try_damage(models[fixture], data[1], data + 2, size - 2);
  return 0;
}
