#include "test/support/tokenizer_case.h"

#include "text/tokenizer/import/files.h"

Model *tokenizer_case_model(const char *stacks) {
  Error error;
  Model *model = model_create(&error);
  assert_non_null(model);
  model->spec.encoder.vocabulary = strstr(stacks, "encoder") ? 1000 : 0;
  model->spec.decoder.vocabulary = strstr(stacks, "decoder") ? 1000 : 0;
  return model;
}

TokenizerCase tokenizer_case_open(const char *path, const char *stacks) {
  Error error;
  TokenizerCase opened = {.model = tokenizer_case_model(stacks)};
  assert_ok(tokenizer_files_attach(opened.model, path, true, &error));
  opened.tokenizer = tokenizer_open(opened.model, &error);
  assert_ok(opened.tokenizer);
  return opened;
}

void tokenizer_case_close(TokenizerCase *opened) {
  tokenizer_close(opened->tokenizer);
  model_destroy(opened->model);
}
