// libFuzzer target: a format's name on the first line, then a document, or else a glossary.
// Whatever parses must render with any translation.
#include "test/support/pseudo_translation.h"
#include "text/prose/glossary.h"

#include <stdio.h>
#include <stdlib.h>

static void try_glossary(Slice table) {
  Error error;
  Glossary *glossary = glossary_parse(table, "en", "de", &error);
  for (Term term = {0}; glossary && glossary_next(glossary, table, term.end, &term);)
    (void)glossary_is_used(term.target, table);
  glossary_free(glossary);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *newline = memchr(data, '\n', size < 16 ? size : 16);
  if (!newline) return 0;
  char name[16];
  snprintf(name, sizeof name, "%.*s", (int)(newline - (const char *)data), data);
  Slice bytes = {newline + 1, size - (size_t)(newline + 1 - (const char *)data)};
  const DocumentFormat *format = document_format_named(name);
  if (!format) return try_glossary(bytes), 0;
  Error error;
  DocumentOptions options = {"en", "de", (const char *[]){"2"}, 1};
  Document *document = document_parse(format, bytes, &options, &error);
  for (PseudoKind kind = PSEUDO_SAME; document && kind <= PSEUDO_HOSTILE; kind++) {
    Text file = {0};
    // A zip may prove damaged only once its other parts are copied.
    if (!pseudo_translate(document, kind, size, &file, &error) && !format->pack) abort();
    if (!format->pack && !utf8_is_valid(text_slice(&file))) abort();
    free(file.bytes);
  }
  document_free(document);
  return 0;
}
