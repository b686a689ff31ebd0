#include "test/support/pseudo_translation.h"

#include "text/documents/phrases.h"

#include <ctype.h>
#include <stdlib.h>

static const char *const SYNTAX[] = {"<script>",
                                     "</p>",
                                     "<b>",
                                     "<!--",
                                     "-->",
                                     "]]>",
                                     "&amp;",
                                     "&",
                                     "<",
                                     ">",
                                     "\"",
                                     "'",
                                     "\\",
                                     "`",
                                     "```",
                                     "*",
                                     "**",
                                     "_",
                                     "~~",
                                     "[a](b)",
                                     "![",
                                     "[",
                                     "]",
                                     "(",
                                     ")",
                                     ":",
                                     "!",
                                     "#",
                                     "- ",
                                     "1. ",
                                     "2)",
                                     "+",
                                     "===",
                                     "|",
                                     "\n",
                                     "\n\n",
                                     "\r",
                                     "\t",
                                     "    ",
                                     "http://a.example",
                                     "=1+1",
                                     "@",
                                     ",",
                                     ";",
                                     "%s",
                                     "%",
                                     "{",
                                     "}",
                                     "{n}",
                                     "{{n}}",
                                     "{\\an8}",
                                     "{x1}",
                                     "{x99}",
                                     "\n7\n00:00:01,000 --> 00:00:02,000\n",
                                     "\x01",
                                     "\xFF",
                                     "\xEF\xBF\xBF",
                                     "é",
                                     "日本語",
                                     "word",
                                     "\xC2\xA0"};

static size_t draw(uint64_t *state, size_t count) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(*state >> 33) % count;
}

static bool add_hostile(Slice source, uint64_t *state, Text *text, Error *error) {
  Units units;
  bool ok = units_split(source, &units, error);
  for (size_t left = 1 + draw(state, 2 * (size_t)units.count + 4); ok && left; left--) {
    Slice part = draw(state, 2) ? slice_of(SYNTAX[draw(state, sizeof SYNTAX / sizeof *SYNTAX)])
                                : unit_text(&units, (int)draw(state, (size_t)units.count));
    ok = text_add(text, part.bytes, part.length, error) &&
         text_add(text, " ", draw(state, 2), error);
  }
  free(units.units);
  return ok;
}

static bool add_capitals(Slice source, Text *text, Error *error) {
  if (!text_add(text, source.bytes, source.length, error)) return false;
  for (size_t at = 0; at < source.length; at++) {
    at += placeholder_length((Slice){source.bytes + at, source.length - at}) ? 2 : 0;
    text->bytes[at] = (char)toupper((uint8_t)text->bytes[at]);
  }
  return true;
}

bool pseudo_translate(const Document *document, PseudoKind kind, uint64_t seed, Text *file,
                      Error *error) {
  int count = document_text_count(document);
  Text *texts = calloc((size_t)count + 1, sizeof *texts);
  Translated *translations = calloc((size_t)count + 1, sizeof *translations);
  bool ok = (texts && translations) || FAIL_MEMORY(error);
  for (int i = 0; ok && i < count; i++) {
    Slice source = document_text(document, i);
    if (kind == PSEUDO_CAPITALS) ok = add_capitals(source, &texts[i], error);
    if (kind == PSEUDO_HOSTILE) ok = add_hostile(source, &seed, &texts[i], error);
    translations[i].text = kind == PSEUDO_SAME ? source : text_slice(&texts[i]);
  }
  ok = ok && document_render(document, translations, file, error);
  for (int i = 0; texts && i < count; i++) free(texts[i].bytes);
  free(texts);
  free(translations);
  return ok;
}
