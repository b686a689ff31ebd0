#include "text/documents/document.h"

#include "base/list.h"
#include "base/names.h"
#include "text/documents/anchors.h"
#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/writer.h"

#include <stdlib.h>

static const DocumentFormat FORMATS[] = {
    {"md", {".md", ".markdown"}, markdown_parse, NULL},
    {"html", {".html", ".htm", ".xhtml"}, html_parse, NULL, html_decode},
    {"srt", {".srt"}, srt_parse, NULL},
    {"vtt", {".vtt"}, vtt_parse, NULL},
    {"po", {".po", ".pot"}, po_parse, NULL, po_decode},
    {"xliff", {".xliff", ".xlf"}, xliff_parse, NULL},
    {"json", {".json"}, json_parse, NULL},
    {"docx", {".docx"}, docx_parse, docx_pack},
    {"csv", {".csv"}, csv_parse, NULL},
    {"tsv", {".tsv"}, tsv_parse, NULL},
    {"paragraphs", {NULL}, paragraphs_parse, NULL},
    {"whole", {NULL}, whole_parse, NULL},
};
enum { FORMAT_COUNT = sizeof FORMATS / sizeof *FORMATS };

const DocumentFormat *document_format_named(const char *name) {
  for (int i = 0; i < FORMAT_COUNT; i++)
    if (strcmp(FORMATS[i].name, name) == 0) return &FORMATS[i];
  return NULL;
}

const DocumentFormat *document_format_of(const char *path) {
  for (int i = 0; i < FORMAT_COUNT; i++)
    for (const char *const *ending = FORMATS[i].endings; *ending; ending++)
      if (path_ends_with(path, *ending)) return &FORMATS[i];
  return NULL;
}

// A tag is written into attributes and headers as it is.
static bool check_language(const char *tag, Error *error) {
  size_t length = 0;
  while (tag && (is_ascii_alnum(tag[length]) || tag[length] == '-')) length++;
  return !tag || (length && length < 36 && !tag[length]) ||
         FAIL_USAGE(error, "'%s' is no language tag", tag);
}

static bool check_text(Document *document) {
  Slice text = text_slice(&document->skeleton);
  size_t valid = utf8_valid_length(text), without_nul = strlen(text.bytes);
  if (without_nul < valid) return skeleton_refuse(document, without_nul, "a NUL byte is not text");
  return valid == text.length ||
         skeleton_refuse(document, valid, "it is not UTF-8; convert it, or name its `encoding`");
}

// An outer segment comes before those inside it.
static int compare_segments(const void *left, const void *right) {
  Range a = ((const Segment *)left)->place, b = ((const Segment *)right)->place;
  if (a.start != b.start) return a.start < b.start ? -1 : 1;
  return (a.end < b.end) - (a.end > b.end);
}

static bool fill(Document *document, Slice bytes) {
  const DocumentFormat *format = document->format;
  Error *error = document->error;
  if (bytes.length > MAX_DOCUMENT_BYTES)
    return FAIL(error, "a document may have at most %d MiB", MAX_DOCUMENT_BYTES >> 20);
  if (!check_language(document->options.from, error) ||
      !check_language(document->options.to, error) ||
      !text_add(&document->skeleton, bytes.bytes, bytes.length, error) ||
      (format->decode && !format->decode(document)) || !(format->pack || check_text(document)) ||
      !format->parse(document) || document->failed)
    return false;
  if (document->segment_count)
    qsort(document->segments, (size_t)document->segment_count, sizeof(Segment), compare_segments);
  DocumentPart whole = {.bytes = {0, document->skeleton.length}};
  return format->pack || LIST_APPEND(document->parts, document->part_count, &whole, error);
}

Document *document_parse(const DocumentFormat *format, Slice bytes, const DocumentOptions *options,
                         Error *error) {
  Document *document = malloc(sizeof *document);
  if (!document) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  *document = (Document){.format = format, .options = *options, .error = error};
  if (fill(document, bytes)) return document;
  document_free(document);
  return NULL;
}

void document_free(Document *document) {
  if (!document) return;
  free(document->skeleton.bytes);
  free(document->package.bytes);
  free(document->pool.bytes);
  free(document->segments);
  free(document->marks);
  free(document->texts);
  free(document->parts);
  anchors_free(document);
  free(document);
}

int document_text_count(const Document *document) { return document->text_count; }

Slice document_text(const Document *document, int index) {
  return range_slice(&document->pool, document->texts[index].bytes);
}

bool document_text_is_phrase(const Document *document, int index) {
  return document->texts[index].is_phrase;
}

bool document_text_has_marks(const Document *document, int index) {
  return document->texts[index].has_marks;
}

static bool changes_anything(const Document *document, const Translated *translations) {
  for (int i = 0; i < document->text_count; i++)
    if (!document->texts[i].is_phrase &&
        !slice_equals(document_text(document, i), translations[i].text))
      return true;
  return false;
}

bool document_render(const Document *document, const Translated *translations, Text *file,
                     Error *error) {
  *file = (Text){0};
  bool changes = changes_anything(document, translations);
  // A decoded file becomes UTF-8 only with the edit that says so.
  if (!changes && document->format->decode && document->package.length)
    return text_add(file, document->package.bytes, document->package.length, error);
  Text *parts = calloc((size_t)document->part_count + 1, sizeof *parts);
  if (!parts) return FAIL_MEMORY(error);
  Writer writer = {document, translations, skeleton_newline(document), .error = error,
                   .makes_edits = changes};
  for (int i = 0; i < document->part_count; i++) {
    write_range(&writer, document->parts[i].bytes);
    // A part that was unpacked is left as it was packed, unless it has changed.
    if (writer.translated || !document->format->pack)
      parts[i] = writer.text;
    else
      free(writer.text.bytes);
    writer.text = (Text){0};
    writer.translated = false;
  }
  bool ok = !writer.failed;
  if (ok && document->format->pack) {
    ok = document->format->pack(document, parts, file, error);
  } else if (ok) {
    *file = parts[0];
    parts[0] = (Text){0};
  }
  for (int i = 0; i < document->part_count; i++) free(parts[i].bytes);
  free(parts);
  return ok;
}
