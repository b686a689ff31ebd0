// /v1/audio/transcriptions.
#include "base/printing.h"
#include "cli/json_values.h"
#include "cli/media/subtitles.h"
#include "cli/serve/openai/events.h"
#include "cli/serve/params.h"
#include "cli/serve/routes.h"

#include <stdlib.h>
#include <sys/param.h>

// A small upload can hold hours of silence, whose features take hundreds of megabytes.
static const char LONGEST_SECONDS[] = "7200";
enum { PLACES_IN_QUEUE = 128 };

// A form's "temperature" of 0 is what clients send for the usual search.
static bool set_fields(const Exchange *x, xfrun_settings *settings, Error *error) {
  static const char *const NAMES[][2] = {
      {"language", "from"}, {"prompt", "prefix"}, {"temperature", "temperature"}};
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
    const char *value = "";
    char *end;
    if (!param_string(x->body, NAMES[i][0], &value, error)) return false;
    if (!*value || (!strcmp(NAMES[i][0], "temperature") && strtod(value, &end) == 0 && !*end))
      continue;
    if (!xfrun_set(settings, NAMES[i][1], value, error)) return false;
  }
  return true;
}

static bool choose_timestamps(const Exchange *x, const char *format, const char **unit,
                              Error *error) {
  const json_t *units = json_object_get(x->body, "timestamp_granularities");
  *unit = option_is(format, "json") || option_is(format, "text") ? NULL : "segment";
  for (size_t i = 0; units && i < param_count(units); i++) {
    const char *word = json_string_value(param_item(units, i));
    if (strcmp(format, "verbose_json") != 0 ||
        !(option_is(word, "word") || option_is(word, "segment")))
      return FAIL_USAGE(error,
                        "`timestamp_granularities` takes word or segment, with verbose_json");
    if (option_is(word, "word")) *unit = "word";
  }
  return true;
}

static bool add_task(Exchange *x, const char *format, bool streams, Error *error) {
  const char *unit;
  xfrun_value input[] = {{"file", XFRUN_TEXT, x->file.length, .text = x->file.bytes},
                         {"number", XFRUN_INTEGER, .number = 1},
                         {"streams", XFRUN_FLAG, .number = streams}};
  xfrun_settings *settings = xfrun_settings_create(error);
  bool ok = settings && set_fields(x, settings, error) &&
            choose_timestamps(x, format, &unit, error) &&
            (!unit || xfrun_set(settings, "timestamps", unit, error)) &&
            (option_value(x->server->options, "max-seconds") ||
             xfrun_set(settings, "max_seconds", LONGEST_SECONDS, error)) &&
            exchange_add_task(
                x, xfrun_task_create(x->model->jobs[USE_TRANSCRIBE], input, 3, settings, error));
  xfrun_settings_free(settings);
  return ok || (error->fault == FAULT_FAILED && FAIL_IN(error, "`file`"));
}

static const xfrun_value *take_result(Exchange *x, Error *error) {
  const xfrun_value *result = exchange_result(x, 0, error);
  if (result) exchange_count_tokens(x, 0, xfrun_task_count(x->order.tasks[0], "output_tokens"));
  return result;
}

static json_t *field_of(const xfrun_value *result, const char *name) {
  const xfrun_value *value = xfrun_get(result, name);
  return value ? json_of_value(value) : NULL;
}

static json_t *in_detail(const xfrun_value *result) {
  json_t *segments = field_of(result, "segments"), *words = field_of(result, "words");
  for (size_t i = 0; i < json_array_size(segments); i++)
    json_object_set_new(json_array_get(segments, i), "id", json_integer((json_int_t)i));
  for (size_t i = 0; i < json_array_size(words); i++) {
    json_t *word = json_array_get(words, i);
    json_object_set(word, "word", json_object_get(word, "text"));
    json_object_del(word, "text");
  }
  return json_pack("{ss so? so so so* so* so*}", "task", "transcribe", "language",
                   field_of(result, "language"), "duration", field_of(result, "duration"), "text",
                   field_of(result, "text"), "segments", segments, "words", words, "warnings",
                   field_of(result, "warnings"));
}

static bool write_transcript(Exchange *x, const char *format, Error *error) {
  const xfrun_value *result = take_result(x, error);
  if (!result) return false;
  if (!strcmp(format, "verbose_json")) return exchange_write_json(x, in_detail(result), error);
  if (!strcmp(format, "json"))
    return exchange_write_json(x,
                               json_pack("{so so*}", "text", field_of(result, "text"), "warnings",
                                         field_of(result, "warnings")),
                               error);
  FILE *out = printing_begin(&x->reply, error);
  if (!out) return false;
  bool web = !strcmp(format, "vtt");
  x->content_type = web ? "text/vtt; charset=utf-8" : "text/plain; charset=utf-8";
  if (!strcmp(format, "text"))
    fprintf(out, "%s\n", xfrun_get_text(result, "text"));
  else
    subtitles_print(result, web, out);
  return printing_end(out, error);
}

// The state is how many bytes have been sent.
static bool advance(Exchange *x, Error *error) {
  bool done;
  if (!exchange_wait(x, &done, error)) return false;
  const xfrun_value *text =
      done ? take_result(x, error) : xfrun_task_read_so_far(x->order.tasks[0], error);
  if (!text) return false;
  if (done) text = xfrun_get(text, "text");
  size_t *sent = x->state;
  if (text->count > *sent &&
      !events_send(x,
                   json_pack("{ss ss%}", "type", "transcript.text.delta", "delta",
                             text->text + *sent, text->count - *sent),
                   error))
    return false;
  *sent = MAX(*sent, text->count);
  if (!done) return true;
  x->more = NULL;
  return events_send(
      x, json_pack("{ss so}", "type", "transcript.text.done", "text", json_of_value(text)), error);
}

bool route_transcriptions(Exchange *x, Error *error) {
  const char *format = "json", *streams = "false";
  if (!x->file.bytes)
    return FAIL_USAGE(error, "`file` takes a recording, as an upload of multipart/form-data");
  if (!x->file.length) return FAIL_USAGE(error, "`file`: the file is empty");
  if (!params_check(x->body,
                    "model language prompt temperature response_format timestamp_granularities "
                    "stream",
                    false, error) ||
      !param_word(x->body, "response_format", "json text srt vtt verbose_json", &format, error) ||
      !param_word(x->body, "stream", "true false", &streams, error) ||
      !exchange_choose_model(x, USE_TRANSCRIBE, error) ||
      !exchange_admit(x, (size_t)MIN(PLACES_IN_QUEUE, x->server->limits.queue), error))
    return false;
  if (!strcmp(streams, "false"))
    return add_task(x, format, false, error) && exchange_run(x, error) &&
           write_transcript(x, format, error);
  if (strcmp(format, "json") != 0 && strcmp(format, "text") != 0)
    return FAIL_USAGE(error, "`stream` takes the response_format json or text");
  return ((x->state = calloc(1, sizeof(size_t))) || FAIL_MEMORY(error)) &&
         add_task(x, format, true, error) && events_begin(x, advance, error);
}
