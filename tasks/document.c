// A document as the library holds it: its texts, and their translations as they come in.
#include "text/documents/document.h"

#include "base/list.h"
#include "base/plain_locale.h"
#include "tasks/translation.h"
#include "text/language_codes.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

struct xfrun_document {
  xfrun_settings settings;
  char from[48], to[48];
  const char **columns;
  DocumentOptions options;
  Document *parsed;
  Translated *translations;  // their bytes and links are owned
  Text file;
  xfrun_value rendered;
};

// A model's code, such as "zho_Hans", as documents write it: "zh-Hans".
static const char *write_tag(const char *code, char *tag, size_t size) {
  LanguageCode parsed = language_code_parse(code ? code : "");
  if (!isalpha((uint8_t)*parsed.base)) return NULL;
  if (!strcmp(parsed.script, "latn") && strcmp(parsed.base, "sr") != 0) *parsed.script = 0;
  if (strlen(parsed.region) > 3 || !strcmp(parsed.region, "xx")) *parsed.region = 0;
  *parsed.script = (char)toupper((uint8_t)*parsed.script);
  for (char *letter = parsed.region; *letter; letter++) *letter = (char)toupper((uint8_t)*letter);
  snprintf(tag, size, "%s%s%s%s%s", parsed.base, *parsed.script ? "-" : "", parsed.script,
           *parsed.region ? "-" : "", parsed.region);
  return tag;
}

static bool fill(xfrun_document *document, const DocumentFormat *format, Slice bytes,
                 Error *error) {
  const Wishes *wishes = &document->settings.wishes;
  DocumentOptions *options = &document->options;
  FOR_STRINGS(column, wishes->columns) {
    if (!LIST_APPEND(document->columns, options->column_count, &column, error)) return false;
  }
  options->columns = document->columns;
  options->from = write_tag(wishes->from, document->from, sizeof document->from);
  options->to = write_tag(wishes->to, document->to, sizeof document->to);
  options->only_reads = wishes->only_reads;
  if (!(document->parsed = document_parse(format, bytes, options, error))) return false;
  document->translations = calloc(xfrun_document_count(document) + 1, sizeof(Translated));
  return document->translations || FAIL_MEMORY(error);
}

const char *xfrun_document_format(const char *path) {
  const DocumentFormat *format = document_format_of(path);
  return format ? format->name : NULL;
}

xfrun_document *xfrun_document_open(const char *format, const void *bytes, size_t size,
                                    const xfrun_settings *settings, Error *error) {
  IN_PLAIN_LOCALE;
  if (!format) format = "";
  const DocumentFormat *known = document_format_named(format);
  xfrun_document *document = calloc(1, sizeof *document);
  if ((known || FAIL_USAGE(error, "there is no format of documents '%.80s'", format)) &&
      (document || FAIL_MEMORY(error)) &&
      wishes_copy(&document->settings, wishes_or_none(settings), error) &&
      fill(document, known, (Slice){size ? bytes : "", size}, error))
    return document;
  xfrun_document_close(document);
  return NULL;
}

size_t xfrun_document_count(const xfrun_document *document) {
  return (size_t)document_text_count(document->parsed);
}

xfrun_value xfrun_document_text(const xfrun_document *document, size_t index) {
  Slice text = document_text(document->parsed, (int)index);
  const char *name = document_text_is_phrase(document->parsed, (int)index) ? "phrase" : "text";
  return (xfrun_value){name, XFRUN_TEXT, text.length, .text = text.bytes};
}

// A model with cross-attention shows where a phrase went. Any other must translate it alone.
xfrun_task *xfrun_document_task(const xfrun_document *document, size_t index, const Job *job,
                                Error *error) {
  bool aligns = job->has_encoder && job->keeps_layout;
  xfrun_value input[] = {
      xfrun_document_text(document, index),
      {"links", XFRUN_FLAG,
       .number = aligns && document_text_has_marks(document->parsed, (int)index)}};
  input[0].name = "text";
  if (aligns && document_text_is_phrase(document->parsed, (int)index)) input[0].count = 0;
  return xfrun_task_create(job, input, 2, NULL, error);
}

static void forget(Translated *translated) {
  free((char *)translated->text.bytes);
  free(translated->links.items);
  *translated = (Translated){0};
}

bool xfrun_document_take(xfrun_document *document, size_t index, Task *task, Error *error) {
  const xfrun_value *result = xfrun_task_read(task, error),
                    *text = result ? xfrun_get(result, "text") : NULL;
  if (!text) return result && FAIL_USAGE(error, "a document needs a job that writes text");
  Translated *translated = &document->translations[index];
  Text copy = {0};
  forget(translated);
  if (!text_add(&copy, text->text, text->count, error)) return false;
  translated->text = (Slice){copy.bytes, copy.length};
  translated->links = generation_take_links(task, document_text(document->parsed, (int)index));
  return true;
}

const char *xfrun_document_link(const xfrun_document *document, size_t index) {
  return document_link(document->parsed, index);
}

bool xfrun_document_keep_anchor(xfrun_document *document, const char *name, Error *error) {
  IN_PLAIN_LOCALE;
  return document_keep_anchor(document->parsed, name ? name : "", error);
}

const xfrun_value *xfrun_document_render(xfrun_document *document, Error *error) {
  for (size_t i = 0; i < xfrun_document_count(document); i++)
    if (!document->translations[i].text.bytes) {
      (void)FAIL_USAGE(error, "text %zu of the document has no translation yet", i);
      return NULL;
    }
  free(document->file.bytes);
  document->file = (Text){0};
  if (!document_render(document->parsed, document->translations, &document->file, error))
    return NULL;
  Slice file = text_slice(&document->file);
  document->rendered = (xfrun_value){"file", XFRUN_TEXT, file.length, .text = file.bytes};
  return &document->rendered;
}

void xfrun_document_close(xfrun_document *document) {
  if (!document) return;
  for (size_t i = 0; document->translations && i < xfrun_document_count(document); i++)
    forget(&document->translations[i]);
  free(document->translations);
  document_free(document->parsed);
  free(document->columns);
  free(document->file.bytes);
  wishes_release(&document->settings);
  free(document);
}
