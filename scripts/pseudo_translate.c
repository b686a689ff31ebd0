// Puts standard input through a document format with a stand-in for the model, for
// scripts/check_documents.py. `texts` prints what a model would be given.
// Usage: pseudo_translate FORMAT same|capitals|hostile|texts [COLUMN...]
#include "test/support/pseudo_translation.h"

#include <stdio.h>
#include <stdlib.h>

static bool run(const DocumentFormat *format, const char *mode, const DocumentOptions *options,
                Error *error) {
  Text input = {0}, output = {0};
  char block[1 << 16];
  bool ok = true;
  for (size_t size; ok && (size = fread(block, 1, sizeof block, stdin));)
    ok = text_add(&input, block, size, error);
  Document *document = ok ? document_parse(format, text_slice(&input), options, error) : NULL;
  PseudoKind kind = *mode == 'h' ? PSEUDO_HOSTILE : *mode == 'c' ? PSEUDO_CAPITALS : PSEUDO_SAME;
  for (int i = 0; document && *mode == 't' && i < document_text_count(document); i++) {
    Slice text = document_text(document, i);
    printf("%s%.*s\n", document_text_is_phrase(document, i) ? "  " : "", (int)text.length,
           text.bytes);
  }
  ok = document && (*mode == 't' || pseudo_translate(document, kind, input.length, &output, error));
  if (ok) fwrite(text_slice(&output).bytes, 1, output.length, stdout);
  document_free(document);
  free(input.bytes);
  free(output.bytes);
  return ok;
}

int main(int count, char **words) {
  const DocumentFormat *format = count >= 3 ? document_format_named(words[1]) : NULL;
  if (!format) {
    fputs("usage: pseudo_translate FORMAT same|capitals|hostile|texts [COLUMN...]\n", stderr);
    return 2;
  }
  DocumentOptions options = {.columns = (const char *const *)words + 3, .column_count = count - 3};
  Error error;
  if (run(format, words[2], &options, &error)) return 0;
  fprintf(stderr, "%s\n", error.message);
  return 1;
}
