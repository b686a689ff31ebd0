#include "cli/lines/record.h"

#include "cli/lines/clean.h"
#include "cli/lines/ids.h"
#include "cli/lines/record_id.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static int vocabulary_of_ids(const Work *work) {
  if (!work->options->decode) return work_input_vocabulary(work);
  return MAX(work_output_vocabulary(work), tokenizer_size(work->tokenizer));
}

// A field that is null counts as absent.
static json_t *field(const Record *record, const char *name) {
  json_t *value = json_object_get(record->json, name);
  return json_is_null(value) ? NULL : value;
}

static bool read_string(const Record *record, const char *name, const char **text, Error *error) {
  const json_t *value = field(record, name);
  if (!value) return true;
  if (!json_is_string(value) || strlen(json_string_value(value)) != json_string_length(value))
    return FAIL(error, "\"%s\" must be a string, without NUL", name);
  *text = json_string_value(value);
  return true;
}

static bool read_numbers(Record *record, Error *error) {
  const json_t *max_tokens = field(record, "max_tokens"), *seed = field(record, "seed");
  json_int_t most = json_integer_value(max_tokens);
  if (max_tokens && (most < 1 || most > MAX_SEQUENCE))
    return FAIL(error, "\"max_tokens\" must be a whole number from 1 to %d", MAX_SEQUENCE);
  record->max_tokens = (int)most;
  if (!seed) return true;
  if (!json_is_integer(seed) || json_integer_value(seed) < 0)
    return FAIL(error, "\"seed\" must be a whole number, 0 or more");
  // Wherever it stands, the record then draws as a first line does under that --seed.
  record->seed = (uint64_t)json_integer_value(seed);
  record->stream = 1;
  return true;
}

static bool read_id_array(const Work *work, const json_t *array, Record *record, Error *error) {
  record->has_ids = true;
  bool whole = json_is_array(array);
  for (size_t i = 0; whole && i < json_array_size(array); i++) {
    const json_t *id = json_array_get(array, i);
    whole = json_is_integer(id);
    if (whole &&
        !ids_append_checked(&record->ids, json_integer_value(id), vocabulary_of_ids(work), error))
      return false;
  }
  return whole || FAIL(error, "\"ids\" must be an array of whole numbers");
}

// As transformers' tokenizers give them: a 0 for each id of the first text, then ones.
static bool read_segments(Record *record, Error *error) {
  const json_t *types = field(record, "token_type_ids");
  if (!types) return true;
  int count = record->ids.count, zeros = 0;
  bool sound = json_is_array(types) && json_array_size(types) == (size_t)count;
  for (int i = 0; sound && i < count; i++) {
    const json_t *type = json_array_get(types, (size_t)i);
    zeros += zeros == i && json_integer_value(type) == 0;
    sound = json_is_integer(type) && zeros && json_integer_value(type) == (i >= zeros);
  }
  record->ids.second_segment = zeros < count ? zeros : 0;
  return sound ||
         FAIL(error, "\"token_type_ids\" must have an entry for each id: zeros, then ones");
}

static bool read_pair(const Work *work, const Line *line, Record *record, Error *error) {
  const json_t *own = field(record, "text_pair");
  bool from_file = work->options->target != NULL;
  if (!work_takes_pairs(work)) return true;
  if (record->has_ids && !own && !from_file) return read_segments(record, error);
  if (!own && !from_file) return true;
  if (record->has_ids) return FAIL(error, "a pair is two texts, and does not go with \"ids\"");
  if (own && from_file) return FAIL(error, "the record has a \"text_pair\", and so has --pair");
  if (own && !json_is_string(own)) return FAIL(error, "\"text_pair\" must be a string");
  record->has_pair = true;
  if (own)
    return line_text_set(&record->pair, json_string_value(own), json_string_length(own), error);
  const Text *given = &line->target_text;
  bool ok = clean_check(given, error) &&
            (work->options->raw ? line_text_set(&record->pair, given->bytes, given->length, error)
                                : clean_text(given, &record->pair, error));
  return ok || FAIL_IN(error, "the second text");
}

static bool read_content(const Work *work, Line *line, Record *record, Error *error) {
  const json_t *text = field(record, "text"), *ids = field(record, "ids");
  bool wants_ids = work->options->ids || work->options->decode;
  if (ids && (wants_ids || !text)) return read_id_array(work, ids, record, error);
  if (wants_ids) return FAIL(error, "the record has no \"ids\"");
  if (!text) return FAIL(error, "the record has neither \"text\" nor \"ids\"");
  if (!json_is_string(text)) return FAIL(error, "\"text\" must be a string");
  record->exact = true;
  return line_text_set(&line->text, json_string_value(text), json_string_length(text), error) &&
         line_text_set(&record->text, line->text.bytes, line->text.length, error);
}

static bool read_json(const Work *work, Line *line, Record *record, Error *error) {
  json_error_t problem;
  record->json =
      json_loadb(line->text.bytes, line->text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
  if (!record->json) return FAIL(error, "not JSON: %s, at column %d", problem.text, problem.column);
  if (!json_is_object(record->json))
    return FAIL(error, "a record must be a JSON object, such as {\"text\": \"Hello.\"}");
  line->id = json_incref(json_object_get(record->json, "id"));
  record->own_languages = field(record, "from") || field(record, "to");
  return read_string(record, "from", &record->from, error) &&
         read_string(record, "to", &record->to, error) &&
         read_string(record, "target_prefix", &record->target_prefix, error) &&
         read_numbers(record, error) && read_content(work, line, record, error) &&
         read_pair(work, line, record, error);
}

bool record_read(const Work *work, Line *line, Record *record, Error *error) {
  const Options *options = work->options;
  const Text *given = &line->text;
  *record = (Record){.from = options->from,
                     .to = options->to,
                     .target_prefix = options->target_prefix,
                     .seed = options->seed,
                     .stream = (uint64_t)line->number};
  if (work->input_format == FORMAT_JSONL) {
    bool ok = clean_check(given, error) &&
              (!clean_trimmed_length(given) || read_json(work, line, record, error));
    if (!ok && !record->json) line->id = record_id_salvage(given->bytes, given->length);
    return ok;
  }
  if (!clean_check(given, error)) return false;
  record->has_ids = options->ids || options->decode;
  if (record->has_ids)
    return ids_parse(given->bytes, clean_trimmed_length(given), vocabulary_of_ids(work),
                     &record->ids, error);
  record->exact = options->argument_count > 0;
  record->cleaned = !record->exact && !options->raw;
  bool ok = record->cleaned ? clean_text(given, &record->text, error)
                            : line_text_set(&record->text, given->bytes, given->length, error);
  return ok && read_pair(work, line, record, error);
}

void record_free(Record *record) {
  tokens_free(&record->ids);
  free(record->text.bytes);
  free(record->pair.bytes);
  json_decref(record->json);
}
