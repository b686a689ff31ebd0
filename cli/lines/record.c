#include "cli/lines/record.h"

#include "cli/json_settings.h"
#include "cli/lines/fields.h"
#include "cli/lines/record_id.h"
#include "cli/serve/openai/batch.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ITEMS = 8 };

// A task's input, and what that points to.
typedef struct {
  const Work *work;
  xfrun_value items[MAX_ITEMS];
  void *owned[MAX_ITEMS];
  size_t count;
  xfrun_settings *settings;
  json_t *fields;
} Draft;

static void add(Draft *draft, xfrun_value value, void *owned) {
  draft->owned[draft->count] = owned;
  draft->items[draft->count++] = value;
}

static void add_text(Draft *draft, const char *name, Slice text) {
  add(draft, (xfrun_value){name, XFRUN_TEXT, text.length, .text = text.bytes}, NULL);
}

static bool check_encoding(const Text *text, Error *error) {
  size_t valid = utf8_valid_length(text_slice(text));
  return valid == text->length || FAIL(error,
                                       "byte %zu (0x%02X) is not UTF-8; name the file's encoding, "
                                       "as in --encoding WINDOWS-1252",
                                       valid + 1, (unsigned char)text->bytes[valid]);
}

static bool add_string(Draft *draft, const char *name, Error *error) {
  const json_t *value = json_object_get(draft->fields, name);
  if (!value) return true;
  if (!json_is_string(value)) return FAIL(error, "\"%s\" must be a string", name);
  add_text(draft, name, (Slice){json_string_value(value), json_string_length(value)});
  return true;
}

static bool add_ids(Draft *draft, const char *name, Error *error) {
  const json_t *array = json_object_get(draft->fields, name);
  if (!array) return true;
  size_t count = json_array_size(array);
  int32_t *ids = calloc(count + 1, sizeof *ids);
  if (!ids) return FAIL_MEMORY(error);
  add(draft, (xfrun_value){name, XFRUN_IDS, count, .ids = ids}, ids);
  bool whole = json_is_array(array);
  for (size_t i = 0; whole && i < count; i++) {
    json_int_t id = json_integer_value(json_array_get(array, i));
    whole = json_is_integer(json_array_get(array, i));
    if (id < INT32_MIN || id > INT32_MAX)
      return FAIL(error, "id %" JSON_INTEGER_FORMAT " is outside the vocabulary", id);
    ids[i] = (int32_t)id;
  }
  return whole || FAIL(error, "\"%s\" must be an array of whole numbers", name);
}

static bool add_json(Draft *draft, const char *name, Error *error) {
  const json_t *value = json_object_get(draft->fields, name);
  if (!value) return true;
  char *text = json_dumps(value, JSON_ENCODE_ANY);
  if (text) add(draft, xfrun_text(name, text), text);
  return text || FAIL_MEMORY(error);
}

static bool add_content(Draft *draft, Error *error) {
  const Work *work = draft->work;
  if (work->reads_files) return true;
  bool has_text = json_object_get(draft->fields, "text");
  if (json_object_get(draft->fields, "text_pair") && work->options->target)
    return FAIL(error, "the record has a \"text_pair\", and so has --pair");
  if (!add_string(draft, "text_pair", error) || !add_string(draft, "target", error) ||
      !add_json(draft, "tools", error))
    return false;
  if (json_object_get(draft->fields, "messages")) return add_json(draft, "messages", error);
  if (json_object_get(draft->fields, "ids") && (work->takes_ids || !has_text))
    return add_ids(draft, "ids", error) && add_ids(draft, "token_type_ids", error);
  if (work->takes_ids) return FAIL(error, "the record has no \"ids\"");
  if (has_text) return add_string(draft, "text", error);
  return FAIL(error, "the record has neither \"text\" nor \"%s\"",
              work->chats ? "messages" : "ids");
}

static bool add_setting(Draft *draft, const char *name, const json_t *value, Error *error) {
  xfrun_type type;
  bool is_wish = !strcmp(name, "from") || !strcmp(name, "to") || !strcmp(name, "system");
  if (!is_wish && !xfrun_search_setting(name, &type)) return true;
  double most = !strcmp(name, "n_best") ? 1 : !strcmp(name, "top_logprobs") ? 0 : -1;
  if (most >= 0 && json_number_value(value) > most && draft->work->output_format != FORMAT_JSONL)
    return FAIL(error, "\"%s\" needs --format jsonl", name);
  return (draft->settings || (draft->settings = xfrun_settings_create(error))) &&
         json_set_setting(draft->settings, name, value, error);
}

static bool read_json(Draft *draft, Line *line, Error *error) {
  json_error_t problem;
  json_t *record =
      json_loadb(line->text.bytes, line->text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
  bool huge = !record && json_error_code(&problem) == json_error_numeric_overflow;
  if (huge) record = record_load_huge(line->text.bytes, line->text.length, &problem);
  if (!record) return FAIL(error, "not JSON: %s, at column %d", problem.text, problem.column);
  if (json_object_get(record, "custom_id") && json_is_object(json_object_get(record, "body")))
    (void)FAIL(error, "this is a line of a batch file: give chat --input-format openai");
  else if (json_is_object(record))
    draft->fields = fields_understand(draft->work, record, error);
  else
    (void)FAIL(error, "a record must be a JSON object, such as {\"text\": \"Hello.\"}");
  json_t *id = json_object_get(record, "id"), *value;
  line->id = json_incref(id ? id : json_object_get(draft->fields, "id"));
  if (huge && json_is_string(id)) {
    json_t *plain = record_id_salvage(line->text.bytes, line->text.length);
    line->id_is_huge = !plain && json_string_length(id) > 18 &&
                       strspn(json_string_value(id), "-0123456789") == json_string_length(id);
    json_decref(plain);
  }
  json_decref(record);
  const char *name;
  json_object_foreach(draft->fields, name, value) {
    if (!add_setting(draft, name, value, error)) return false;
  }
  return draft->fields && add_content(draft, error);
}

static bool read_line(Draft *draft, Line *line, Error *error) {
  const Work *work = draft->work;
  Slice text = text_slice(&line->text);
  add(draft, (xfrun_value){"number", XFRUN_INTEGER, .number = (double)line->number}, NULL);
  if (work->streams || work->reads_files)
    add(draft, (xfrun_value){"streams", XFRUN_FLAG, .number = 1}, NULL);
  if (work->options->target) add_text(draft, "second_line", text_slice(&line->target_text));
  if (work->reads_files) {
    add(draft, (xfrun_value){"threads", XFRUN_INTEGER, .number = line->threads}, NULL);
    if (line->path) add_text(draft, "path", slice_of(line->path));
    if (line->start) add(draft, (xfrun_value){"start", XFRUN_NUMBER, .number = line->start}, NULL);
    if (line->end) add(draft, (xfrun_value){"end", XFRUN_NUMBER, .number = line->end}, NULL);
    return work->input_format != FORMAT_JSONL || (line->path && !*line->path) ||
           (read_json(draft, line, error) &&
            (line->path || FAIL(error, "the record has no \"path\"")));
  }
  bool ok = check_encoding(&line->text, error);
  if (work->input_format != FORMAT_JSONL) {
    add_text(draft,
             work->options->argument_count && (text.length || !work->options->from_document)
                 ? "text"
                 : "line",
             text);
  } else if (ok && !utf8_trim_end(text).length) {
    add_text(draft, "line", slice_of(""));
  } else {
    ok = ok && read_json(draft, line, error);
    if (!ok && !line->id && !draft->fields) line->id = record_id_salvage(text.bytes, text.length);
  }
  return ok && (check_encoding(&line->target_text, error) ||
                FAIL_IN(error, "the %s", work->takes_pairs ? "second text" : "target"));
}

// The library writes a setting in backticks, which would be shown as a flag.
static void quote_fields(json_t *fields, char *message) {
  for (char *open = strchr(message, '`'), *close; open && (close = strchr(open + 1, '`'));
       open = strchr(close + 1, '`')) {
    size_t length = strcspn(open + 1, "=`");
    if (!json_object_getn(fields, open + 1, length)) continue;
    *open = '"';
    // `name=value` becomes "name" value, which takes the same room.
    if (open + 1 + length < close) {
      memmove(open + length + 3, open + length + 2, (size_t)(close - open) - length - 2);
      open[length + 2] = ' ';
    }
    open[length + 1] = '"';
  }
}

// The line keeps the whole record as its id, since the answer's form depends on the request.
static void read_batch_line(Draft *draft, Line *line, Error *error) {
  BatchLine read = {line->number};
  if (check_encoding(&line->text, error))
    batch_read(&read, text_slice(&line->text), draft->work->job, error);
  line->id = read.record;
  line->task = read.task;
  draft->fields = json_incref(json_object_get(read.record, "body"));
}

Fault record_make_task(const Work *work, Line *line) {
  if (line->failed) return FAULT_FAILED;
  Draft draft = {.work = work};
  Error error;
  if (work->input_format == FORMAT_OPENAI)
    read_batch_line(&draft, line, &error);
  else if (read_line(&draft, line, &error))
    line->task = xfrun_task_create(work->job, draft.items, draft.count, draft.settings, &error);
  if (line->task) {
    *xfrun_task_user(line->task) = line;
  } else {
    quote_fields(draft.fields, error.message);
    if (line->path && *line->path)
      error_prepend(&error, "%s", strcmp(line->path, "-") ? line->path : "standard input");
    line_fail(line, error.message);
  }
  for (size_t i = 0; i < draft.count; i++) free(draft.owned[i]);
  xfrun_settings_free(draft.settings);
  json_decref(draft.fields);
  free(line->text.bytes);
  free(line->target_text.bytes);
  line->text = line->target_text = (Text){0};
  return line->task ? FAULT_NONE : error.fault;
}
