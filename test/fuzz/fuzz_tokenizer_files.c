// The input as each file of a tokenizer's folder in turn. Seeds: the files under test/tokenizers.
#include "test/fuzz/tokenizer_exercise.h"
#include "weights/tokenizer_files.h"

#include <stdio.h>
#include <unistd.h>

typedef struct {
  const char *name;
  Slice content;
} File;

static void try_folder(File first, File second) {
  char folder[] = "/tmp/xfrun-fuzz-XXXXXX", paths[2][64];
  const File files[] = {first, second};
  if (!mkdtemp(folder)) abort();
  for (int i = 0; i < 2; i++) {
    snprintf(paths[i], sizeof paths[i], "%s/%s", folder, files[i].name);
    FILE *file = fopen(paths[i], "wb");
    Slice content = files[i].content;
    if (!file || fwrite(content.bytes, 1, content.length, file) != content.length) abort();
    fclose(file);
  }
  Error error;
  Model *model = exercise_model();
  if (tokenizer_files_attach(model, folder, true, &error)) exercise_assets(model);
  model_destroy(model);
  unlink(paths[0]);
  unlink(paths[1]);
  rmdir(folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char *const CLASSES[] = {"Any",   "T5",      "Pegasus", "XLMRoberta",
                                        "Llama", "MBart50", "MBart",   "Nllb",
                                        "Qwen2", "Bert",    "Roberta"};
  Slice input = {size ? (const char *)data : "", size};
  char config[64];
  snprintf(config, sizeof config, "{\"tokenizer_class\":\"%sTokenizer\"}",
           CLASSES[size % (sizeof CLASSES / sizeof *CLASSES)]);
  File any = {"tokenizer_config.json", slice_of("{}")}, stated = {any.name, slice_of(config)};
  if (slice_starts_with(input, slice_of("{"))) {
    try_folder((File){"tokenizer.json", input}, size % 2 ? any : stated);
    try_folder((File){"vocab.json", input}, (File){"merges.txt", slice_of("h e\n")});
    try_folder((File){any.name, input}, (File){"vocab.txt", slice_of("[UNK]\nthe\n##s\n")});
  } else if (slice_starts_with(input, slice_of("\n"))) {
    try_folder((File){"spiece.model", input}, size % 2 ? any : stated);
    try_folder((File){"sentencepiece.bpe.model", input}, stated);
    // With a vocabulary beside it, a BPE model is M2M100's and goes to the library.
    try_folder((File){"sentencepiece.bpe.model", input},
               (File){"vocab.json", slice_of("{\"<unk>\":0,\"e\":1}")});
  } else {
    try_folder((File){"vocab.txt", input}, any);
    try_folder((File){"merges.txt", input},
               (File){"vocab.json", slice_of("{\"h\":0,\"e\":1,\"he\":2}")});
  }
  return 0;
}
