// A tokenizer on a model without weights, for tests that run from the repository's root.
#pragma once

#include "text/tokenizer/tokenizer.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TOKENIZERS "test/tokenizers"

// For a call that takes `&error`.
#define assert_ok(call)                         \
  do {                                          \
    if (!(call)) fail_msg("%s", error.message); \
  } while (0)

#define assert_holds(text, part)                                          \
  do {                                                                    \
    if (!strstr(text, part)) fail_msg("\"%s\" lacks \"%s\"", text, part); \
  } while (0)

typedef struct {
  Model *model;
  Tokenizer *tokenizer;
} TokenizerCase;

// `stacks` holds "encoder", "decoder" or both.
Model *tokenizer_case_model(const char *stacks);
TokenizerCase tokenizer_case_open(const char *path, const char *stacks);
void tokenizer_case_close(TokenizerCase *);
