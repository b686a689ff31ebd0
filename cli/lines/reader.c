// The reader's thread: cuts the input into windows, and makes them ready for an engine.
#include "base/machine.h"
#include "cli/lines/media.h"
#include "cli/lines/mistakes.h"
#include "cli/lines/pipeline.h"
#include "cli/lines/record.h"
#include "cli/lines/record_id.h"
#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
  BULK_BYTES = 16384,  // a pipe that brings this much at once is no conversation
  LINES_A_TASK = 64,
};
// How long a window waits for the rest of a bulk writer's lines, and how often a reader with
// nothing to read looks whether the run has stopped.
static const double PATIENCE_SECONDS = 0.1;

typedef struct {
  Pipeline *pipeline;
  Error *error;
  bool any_prepared, warned_of_cr;
  bool input_is_settled, target_is_settled;  // as to whether it is text
  bool target_has_records;
} Reader;

static ReadResult wait_for_line(Reader *reader, Source *source, SourceLine *line) {
  ReadResult result = READ_NOTHING_YET;
  while (result == READ_NOTHING_YET && !reader->pipeline->stopped)
    result = source_next(source, line, machine_seconds() + PATIENCE_SECONDS, reader->error);
  return result == READ_NOTHING_YET ? READ_END : result;
}

static bool read_target(Reader *reader, SourceLine *line) {
  Pipeline *pipeline = reader->pipeline;
  *line = (SourceLine){0};
  if (!pipeline->target.bytes) return true;
  ReadResult result = wait_for_line(reader, &pipeline->target, line);
  if (result != READ_END) return result == READ_SOME;
  return FAIL(reader->error, "%s has no line %" PRId64 ", which the input has",
              bytes_name(pipeline->target.bytes), pipeline->input.count);
}

static bool is_blank(SourceLine line) {
  size_t at = 0;
  while (at < line.length && (line.text[at] == ' ' || line.text[at] == '\t')) at++;
  return at == line.length;
}

static bool settle(bool *is_settled, const Source *source, SourceLine line, Reader *reader) {
  if (*is_settled || is_blank(line)) return true;
  *is_settled = true;
  return mistakes_check_first_line(source, line, source == &reader->pipeline->target,
                                   reader->error);
}

static void check_bytes(Line *line, SourceLine given, const char *where) {
  const char *cause = NULL;
  if (given.too_long)
    cause = "longer than the limit of 16 MiB";
  else if (given.length && memchr(given.text, '\0', given.length))
    cause = "a NUL is no text; for UTF-16 without a byte-order mark, give --encoding UTF-16LE";
  if (!cause) return;
  Error failure;
  error_format(&failure, FAULT_FAILED, "%s%s", where, cause);
  line_fail(line, failure.message);
}
_Static_assert(MAX_LINE_BYTES == 16 << 20, "the message above names the limit");

static bool set_target(const Reader *reader, Line *line, SourceLine target) {
  if (!target.text) return true;
  check_bytes(line, target, "the target: ");
  if (!reader->target_has_records || is_blank(target))
    return line_text_set(&line->target_text, target.text, target.length, reader->error);
  json_t *record = json_loadb(target.text, target.length, 0, NULL);
  const json_t *text = json_object_get(record, "text");
  if (!json_is_string(text)) line_fail(line, "the target is no JSON record with a \"text\"");
  bool ok = line->failed || line_text_set(&line->target_text, json_string_value(text),
                                          json_string_length(text), reader->error);
  json_decref(record);
  return ok;
}

static bool add_line(Reader *reader, Window *window, SourceLine input, SourceLine target) {
  const Pipeline *pipeline = reader->pipeline;
  const Source *source = &pipeline->input;
  if (!settle(&reader->input_is_settled, source, input, reader) ||
      !settle(&reader->target_is_settled, &pipeline->target, target, reader))
    return false;
  Line *line = window_add(window, reader->error);
  if (!line) return false;
  line->number = source->count;
  window->bytes += input.length + target.length;
  check_bytes(line, input, "");
  if (!reader->warned_of_cr && source->bytes && input.length && !line->failed &&
      memchr(input.text, '\r', input.length - 1) && !option_value(pipeline->work->options, "raw")) {
    report_warning("line %" PRId64 " has a CR inside it; only LF ends a line", line->number);
    reader->warned_of_cr = true;
  }
  if (!set_target(reader, line, target) ||
      (pipeline->work->reads_files &&
       !media_add_line(reader->pipeline, window, line, input, reader->error)))
    return false;
  if (line->failed && pipeline->work->input_format == FORMAT_JSONL)
    line->id = record_id_salvage(input.text, input.length);
  return line_text_set(&line->text, input.text, input.length, reader->error);
}

static ReadResult check_end(Reader *reader) {
  Pipeline *pipeline = reader->pipeline;
  SourceLine line;
  if (pipeline->last_line != INT64_MAX)
    (void)FAIL(reader->error, "the input became shorter while it was being read");
  else if (pipeline->target.bytes && wait_for_line(reader, &pipeline->target, &line) == READ_SOME)
    (void)FAIL(reader->error, "%s has more lines than the input's %" PRId64,
               bytes_name(pipeline->target.bytes), pipeline->input.count);
  return reader->error->fault ? READ_FAILED : READ_END;
}

// READ_SOME means that more may follow.
static ReadResult fill_window(Reader *reader, Window *window) {
  Pipeline *pipeline = reader->pipeline;
  Source *source = &pipeline->input;
  size_t most_bytes = (size_t)pipeline->window_lines * WINDOW_BYTES_A_LINE;
  double deadline = 0;
  while (window->count < pipeline->window_lines && window->bytes < most_bytes) {
    if (source->count >= pipeline->last_line) return READ_END;
    if (window->bytes >= BULK_BYTES && deadline == 0)
      deadline = machine_seconds() + PATIENCE_SECONDS;
    SourceLine input, target;
    ReadResult result = window->count ? source_next(source, &input, deadline, reader->error)
                                      : wait_for_line(reader, source, &input);
    if (result == READ_NOTHING_YET) break;
    if (result != READ_SOME) return result == READ_END ? check_end(reader) : result;
    if (!read_target(reader, &target)) return READ_FAILED;
    if (source->count >= pipeline->first_line && !add_line(reader, window, input, target))
      return READ_FAILED;
  }
  return READ_SOME;
}

// Some models take their language from an option or from the text, so that only a line can show
// that the command lacks it. If the first line does, that is wrong usage and not one bad line.
static bool prepare_first_lines(Reader *reader, Window *window, int *prepared, Error *error) {
  const Work *work = reader->pipeline->work;
  while (!reader->any_prepared && work->input_format == FORMAT_TEXT && *prepared < window->count) {
    Line *line = &window->lines[(*prepared)++];
    if (record_make_task(work, line) == FAULT_USAGE)
      return FAIL_USAGE(error, "%s", line_failure(line));
    reader->any_prepared = line->task && xfrun_task_count(line->task, "blank") == 0;
  }
  return true;
}

// The threads get even shares: each one's malloc arena stays as large as the largest share it ever
// had, so with dynamic ones the memory would creep up over a long file.
static bool prepare_window(Reader *reader, Window *window, Error *error) {
  const Pipeline *pipeline = reader->pipeline;
  int prepared = 0;
  if (pipeline->work->reads_files) return media_prepare_window(reader->pipeline, window), true;
  if (!prepare_first_lines(reader, window, &prepared, error)) return false;
#pragma omp parallel for schedule(static, LINES_A_TASK) \
    num_threads(window->count > 4 * LINES_A_TASK ? pipeline->text_threads : 1)
  for (int i = prepared; i < window->count; i++)
    record_make_task(pipeline->work, &window->lines[i]);
  return true;
}

void *reader_run(void *context) {
  Pipeline *pipeline = context;
  const Options *options = pipeline->work->options;
  // A resumed run has been past its first line.
  bool resumed = pipeline->destination.lines_kept > 0;
  bool all_text = option_is(options->input_format, "text");
  Reader reader = {.pipeline = pipeline, .error = &pipeline->input_error};
  reader.target_has_records = !all_text && format_choose(NULL, options->target) == FORMAT_JSONL;
  reader.input_is_settled = resumed || all_text || pipeline->work->input_format != FORMAT_TEXT;
  reader.target_is_settled = resumed || all_text || reader.target_has_records;
  for (ReadResult result = READ_SOME; result == READ_SOME && pipeline_wait_for_room(pipeline);) {
    Error error;
    Window *window = calloc(1, sizeof *window);
    result = window ? fill_window(&reader, window) : READ_FAILED;
    bool ok = window && reader.error->fault != FAULT_MEMORY
                  ? prepare_window(&reader, window, &error)
                  : FAIL_MEMORY(&error);
    if (!ok) pipeline_stop(pipeline, &error);
    if (ok && window->count)
      pipeline_add(pipeline, window);
    else
      window_free(window);
  }
  pipeline_end_input(pipeline);
  return NULL;
}
