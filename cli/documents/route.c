// Decides whether an input is lines, documents to be written back, or a document whose texts stand
// in for lines.
#include "base/list.h"
#include "cli/commands.h"
#include "cli/documents/documents.h"
#include "cli/documents/files.h"
#include "cli/files/formats.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  char **items;
  int count;
} Texts;

// NULL for lines.
static const char *format_of(const Options *options) {
  const char *given = options->input_format;
  if (given) return option_is(given, "text") || format_choose(given, NULL) ? NULL : given;
  char name[PATH_MAX];
  snprintf(name, sizeof name, "%s", options->input ? options->input : "");
  if (path_ends_with(name, ".gz")) name[strlen(name) - 3] = 0;
  const char *format = xfrun_document_format(name);
  if (option_value(options, "column")) return option_is(format, "tsv") ? format : "csv";
  bool by_name = options->command == COMMAND_TRANSLATE && !option_value(options, "ids");
  return by_name && !option_is(format, "tsv") ? format : NULL;
}

static bool check_options(const Options *options, const char *format, bool rendered, Error *error) {
  if (options->argument_count)
    return FAIL_USAGE(
        error, "a document is read with -i or from standard input, not given as an argument");
  if (option_value(options, "column") && format && !option_is(format, "csv") &&
      !option_is(format, "tsv"))
    return FAIL_USAGE(error, "--column is for csv and tsv, not %s", format);
  static const char *const OF_LINES[] = {"ids",   "resume",       "shard",         "n-best",
                                         "align", "top-logprobs", "target-prefix", "format"};
  for (size_t i = 0; rendered && i < sizeof OF_LINES / sizeof *OF_LINES; i++)
    if (option_value(options, OF_LINES[i]))
      return FAIL_USAGE(error,
                        "--%s is for lines, and the input is read as documents; for lines give "
                        "--input-format text",
                        OF_LINES[i]);
  if (!rendered || !options->output || files_is_folder(options->input)) return true;
  const char *named = xfrun_document_format(options->output);
  bool is_plain = option_is(format, "paragraphs") || option_is(format, "whole");
  bool are_tables = strstr("csv tsv", format) && named && strstr("csv tsv", named);
  if (path_ends_with(options->output, ".gz") ||
      (named && !is_plain && !are_tables && !option_is(named, format)))
    return FAIL_USAGE(error, "-o %s: the output would be %s, as the input is", options->output,
                      format);
  return true;
}

static bool add_text(Texts *texts, char *text, Error *error) {
  if (text ? LIST_APPEND(texts->items, texts->count, &text, error) : FAIL_MEMORY(error))
    return true;
  free(text);
  return false;
}

static bool list_texts(const Options *options, const char *format, Slice bytes, Texts *texts,
                       Error *error) {
  xfrun_document *document =
      xfrun_set(options->settings, "only_reads", "true", error)
          ? xfrun_document_open(format, bytes.bytes, bytes.length, options->settings, error)
          : NULL;
  bool ok = document;
  for (size_t i = 0; ok && i < xfrun_document_count(document); i++) {
    xfrun_value text = xfrun_document_text(document, i);
    ok = !option_is(text.name, "text") || add_text(texts, strndup(text.text, text.count), error);
  }
  xfrun_document_close(document);
  return ok;
}

// NULL unless the file is an array of objects, or the record of one conversation.
static json_t *read_records(Slice bytes, bool chats) {
  bytes = utf8_skip_mark(bytes);
  if (!chats && bytes.bytes[strspn(bytes.bytes, " \t\r\n")] != '[') return NULL;
  json_t *array = json_loadb(bytes.bytes, bytes.length, JSON_ALLOW_NUL, NULL);
  if (chats && json_object_get(array, "messages")) return json_pack("[o]", array);
  if (json_is_object(json_array_get(array, 0))) return array;
  json_decref(array);
  return NULL;
}

// Objects without a record's fields, such as questions and answers, make a catalogue.
static bool is_catalogue(const json_t *records) {
  for (size_t i = 0; i < json_array_size(records); i++) {
    const json_t *record = json_array_get(records, i);
    if (json_object_get(record, "text") || json_object_get(record, "ids")) return false;
  }
  return true;
}

static bool refuse_json_lines(const File *file, Slice bytes, Error *error) {
  size_t first = strcspn(bytes.bytes, "\n");
  json_t *record = json_loadb(bytes.bytes, first, 0, NULL);
  bool has_lines = record && bytes.bytes[first + strspn(bytes.bytes + first, " \t\r\n")] == '{';
  json_decref(record);
  return !has_lines ||
         FAIL_USAGE(error, "%s has a record a line: give --input-format jsonl", file_name(file));
}

static bool list_records(const json_t *records, Texts *texts, Error *error) {
  for (size_t i = 0; i < json_array_size(records); i++)
    if (!add_text(texts, json_dumps(json_array_get(records, i), JSON_ENCODE_ANY), error))
      return false;
  return true;
}

static ExitStatus run_as_lines(const Options *options, const File *file, Slice bytes,
                               const json_t *records) {
  Texts texts = {0};
  Error error;
  bool ok = records ? list_records(records, &texts, &error)
                    : list_texts(options, file->format, bytes, &texts, &error);
  ok = (ok && (texts.count || FAIL(&error, "it has no text"))) ||
       FAIL_IN(&error, "%s", file_name(file));
  ok = ok && file_spare_input(file, &error);
  Options lines = *options;
  lines.arguments = texts.items;
  lines.argument_count = lines.literal_count = texts.count;
  lines.input_format = records ? "jsonl" : "text";
  lines.input = NULL;
  lines.from_document = true;
  ExitStatus status = ok ? command_lines(&lines) : report_error(&error);
  for (int i = 0; i < texts.count; i++) free(texts.items[i]);
  free(texts.items);
  return status;
}

ExitStatus command_input(const Options *options) {
  bool translates = options->command == COMMAND_TRANSLATE,
       is_tree = translates && files_is_folder(options->input);
  const char *format = is_tree ? options->input_format : format_of(options);
  if (!format && !is_tree) return command_lines(options);
  bool rendered =
      is_tree || (translates && format_choose(options->format, options->output) == FORMAT_TEXT &&
                  !options->format);
  Error error;
  File file = {(char *)options->input, (char *)options->output, format};
  Text bytes = {0};
  if (!check_options(options, format, false, &error) ||
      (!is_tree &&
       !(text_add(&bytes, "", 0, &error) && file_read(&file, options, &bytes, &error) &&
         (!option_is(format, "json") || refuse_json_lines(&file, text_slice(&bytes), &error))))) {
    free(bytes.bytes);
    return report_error(&error);
  }
  json_t *records = option_is(format, "json") && !is_tree
                        ? read_records(text_slice(&bytes), options->command == COMMAND_CHAT)
                        : NULL;
  ExitStatus status = !rendered || !is_catalogue(records)
                          ? run_as_lines(options, &file, text_slice(&bytes), records)
                      : check_options(options, format, true, &error)
                          ? documents_translate(options, format, bytes)
                          : report_error(&error);
  json_decref(records);
  free(bytes.bytes);
  return status;
}
