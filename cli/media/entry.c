#include "cli/media/entry.h"

#include "base/names.h"
#include "base/path.h"
#include "cli/files/formats.h"
#include "cli/files/paths.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Ours, then those of WeNet's, NeMo's and Hugging Face's lists.
static const char *const PATH_FIELDS[] = {"path",  "wav", "audio_filepath", "file_name", "audio",
                                          "image", NULL};

// How a toolkit's lists choose a part of a file. Beside any other path, these names are data.
typedef struct {
  const char *path, *start, *end;
  bool end_is_length;
} PartFields;

static const PartFields *part_fields(const json_t *record) {
  static const PartFields NEMO = {"audio_filepath", "offset", "duration", true};
  static const PartFields WENET = {"wav", "start", "end", false};
  const PartFields *fields = json_object_get(record, NEMO.path) ? &NEMO : &WENET;
  const json_t *start = json_object_get(record, fields->start);
  return json_object_get(record, fields->path) && start && !json_is_null(start) ? fields : NULL;
}

bool entry_reads_field(const json_t *record, const char *name) {
  const PartFields *part = part_fields(record);
  if (part && (!strcmp(name, part->start) || !strcmp(name, part->end))) return true;
  const char *const *field = PATH_FIELDS;
  while (*field && strcmp(*field, name) != 0) field++;
  return *field;
}

static Slice trim(Slice text) {
  while (text.length && isspace((uint8_t)*text.bytes)) text.bytes++, text.length--;
  while (text.length && isspace((uint8_t)text.bytes[text.length - 1])) text.length--;
  return text;
}

// File managers copy a path in quotes.
static Slice unquote(Slice text) {
  bool quoted = text.length > 2 && byte_is_one_of(*text.bytes, "\"'") &&
                text.bytes[text.length - 1] == *text.bytes;
  return quoted ? (Slice){text.bytes + 1, text.length - 2} : text;
}

// In a list, "-" is a file like any other.
static bool locate(const char *list, Slice name, MediaEntry *entry, Error *error) {
  bool has_folder = !path_is_standard(list) && !path_is_stream(list) && strchr(list, '/');
  const char *folder = has_folder ? list : "./";
  int length = has_folder                          ? (int)(strrchr(list, '/') + 1 - list)
               : slice_equals(name, slice_of("-")) ? 2
                                                   : 0;
  if (!name.length || *name.bytes == '/') length = 0;
  free(entry->path);
  if (asprintf(&entry->path, "%.*s%.*s", length, folder, (int)name.length, name.bytes) < 0)
    return entry->path = NULL, FAIL_MEMORY(error);
  if (stat(entry->path, &entry->status) != 0) entry->status = (struct stat){0};
  return true;
}

static bool read_seconds(const json_t *record, const char *name, double *seconds, Error *error) {
  const json_t *value = json_object_get(record, name);
  *seconds = json_number_value(value);
  return !value || json_is_null(value) || json_is_number(value) ||
         FAIL(error, "\"%s\" must be a number of seconds", name);
}

// For the file's end, NeMo writes a duration of 0 or none, and Kaldi an end of -1.
static bool read_part(const json_t *record, MediaEntry *entry, Error *error) {
  const PartFields *fields = part_fields(record);
  if (!fields) return true;
  if (!read_seconds(record, fields->start, &entry->start, error) ||
      !read_seconds(record, fields->end, &entry->end, error))
    return false;
  if (entry->start < 0) return FAIL(error, "\"%s\" is below 0", fields->start);
  if (entry->end <= 0)
    entry->end = 0;
  else if (fields->end_is_length)
    entry->end += entry->start;
  return true;
}

static bool read_record(const char *list, Slice line, MediaEntry *entry, Error *error) {
  json_t *record = json_loadb(line.bytes, line.length, JSON_DECODE_INT_AS_REAL, NULL);
  const char *name = NULL;
  for (const char *const *field = PATH_FIELDS; *field && !name; field++)
    name = json_string_value(json_object_get(record, *field));
  bool ok =
      !name || (locate(list, slice_of(name), entry, error) && read_part(record, entry, error));
  json_decref(record);
  return ok;
}

// A path may hold spaces, so outside a Kaldi list a line has a key only if it names no file itself.
static bool read_line(const char *list, Slice line, MediaEntry *entry, Error *error) {
  size_t key = 0;
  while (key < line.length && !isspace((uint8_t)line.bytes[key])) key++;
  Slice rest = trim((Slice){line.bytes + key, line.length - key});
  bool is_kaldi = list && format_is_named(list, ".scp");
  if (!locate(list, unquote(line), entry, error)) return false;
  if (!rest.length || (!is_kaldi && entry->status.st_mode)) return true;
  if (!locate(list, unquote(rest), entry, error)) return false;
  bool starts_path = memchr(line.bytes, '/', key) || unquote(line).length < line.length;
  if (!is_kaldi && !entry->status.st_mode && starts_path)
    return locate(list, unquote(line), entry, error);
  if (!(entry->key = strndup(line.bytes, key))) return FAIL_MEMORY(error);
  if (entry->status.st_mode) return true;
  if (line.bytes[line.length - 1] == '|')
    return FAIL(error,
                "the line is a command, and xfrun runs none; list the file that it would make");
  return is_kaldi ||
         FAIL(error, "%s: no such file, if '%.80s' is a key; nor is the whole line the name of one",
              entry->path, entry->key);
}

bool entry_read(const Options *options, bool is_record, Slice line, MediaEntry *entry,
                Error *error) {
  *entry = (MediaEntry){0};
  if (options->argument_count && !options->from_document && !is_record) {
    if (!(entry->path = strndup(line.bytes, line.length))) return FAIL_MEMORY(error);
    if ((strcmp(entry->path, "-") ? stat(entry->path, &entry->status)
                                  : fstat(STDIN_FILENO, &entry->status)) != 0)
      entry->status = (struct stat){0};
    return line.length || FAIL(error, "an empty argument names no file");
  }
  line = trim(line);
  return (is_record && line.length ? read_record : read_line)(options->input, line, entry, error);
}

void entry_free(MediaEntry *entry) {
  free(entry->key);
  free(entry->path);
}
