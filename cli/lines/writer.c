// The writer's thread: turns finished windows into output, in order, and shows the progress.
#include "base/machine.h"
#include "base/printing.h"
#include "cli/interrupt.h"
#include "cli/lines/media.h"
#include "cli/lines/results.h"
#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { CHUNK_LINES = 256, CHUNKS_AT_ONCE = 64 };
static const double QUIET_SECONDS = 0.5;  // a run this short shows no progress

typedef struct {
  Text text;
  bool ok;
} Chunk;

static void obey_signal(const Pipeline *pipeline) {
  if (!interrupt_pending()) return;
  report_warning("interrupted with %" PRId64 " lines in %s%s",
                 pipeline->destination.lines_kept + pipeline->tally.lines, pipeline->output.name,
                 source_is_whole(&pipeline->input)
                     ? "; the same command, or --resume, goes on from there"
                     : "");
  interrupt_obey();
}

static void show_progress(const Pipeline *pipeline) {
  double seconds = machine_seconds() - pipeline->start_time;
  int64_t done = MAX(pipeline->lines_done, pipeline->tally.lines);
  if (seconds < QUIET_SECONDS) return;
  if (pipeline->work->options->command == COMMAND_TRANSCRIBE)
    return media_show_progress(pipeline, seconds);
  double rate = (double)done / seconds;
  if (pipeline->last_line == INT64_MAX || !done) {
    report_status(-1, "%" PRId64 " lines, %.1f lines/s", done, rate);
    return;
  }
  int64_t kept = pipeline->destination.lines_kept,
          total = pipeline->last_line - pipeline->first_line + 1;
  long left = (long)((double)(total - done) / rate);
  report_status((double)(kept + done) / (double)(kept + total),
                "%" PRId64 " of %" PRId64 " lines, %.1f lines/s, %ld:%02ld:%02ld left", kept + done,
                kept + total, rate, left / 3600, left / 60 % 60, left % 60);
}

static Chunk print_lines(const Work *work, Line *lines, int count) {
  Chunk chunk = {0};
  Error no_memory;
  FILE *out = printing_begin(&chunk.text, &no_memory);
  chunk.ok = out != NULL;
  for (int i = 0; chunk.ok && i < count; i++) chunk.ok = line_print_result(work, &lines[i], out);
  if (out && !printing_end(out, &no_memory)) chunk.ok = false;
  return chunk;
}

static bool write_chunk(Pipeline *pipeline, Chunk chunk, const Line *lines, int count,
                        Error *error) {
  if (!chunk.ok) return FAIL_MEMORY(error);
  for (const Line *line = lines; line < lines + count; line++) {
    tally_add(&pipeline->tally, pipeline->work, line);
    if (pipeline->work->reads_files) media_report_warnings(pipeline->work, line);
    if (!line->failed) continue;
    Error failure;
    error_format(&failure, FAULT_FAILED, "line %" PRId64 ": %s", line->number, line_failure(line));
    report_error(&failure);
    if (!destination_note_failure(&pipeline->destination, line->number, error)) return false;
  }
  // Standard output may be the terminal that shows the progress, or a pipe that ends there.
  if (!pipeline->destination.is_file) report_status_clear();
  return destination_write(&pipeline->destination, chunk.text.bytes, chunk.text.length, error);
}

static bool write_lines(Pipeline *pipeline, Line *lines, int count, Error *error) {
  Chunk chunks[CHUNKS_AT_ONCE];
  // Even shares keep the memory level, as in the reader.
#pragma omp parallel for schedule(static, 1) \
    num_threads(count > CHUNK_LINES ? pipeline->text_threads : 1)
  for (int at = 0; at < count; at += CHUNK_LINES)
    chunks[at / CHUNK_LINES] =
        print_lines(pipeline->work, lines + at, MIN(CHUNK_LINES, count - at));
  bool ok = true;
  for (int at = 0; at < count; at += CHUNK_LINES) {
    Chunk chunk = chunks[at / CHUNK_LINES];
    ok = ok && write_chunk(pipeline, chunk, lines + at, MIN(CHUNK_LINES, count - at), error);
    free(chunk.text.bytes);
  }
  return ok;
}

static bool write_window(Pipeline *pipeline, Window *window, Error *error) {
  const int step = CHUNK_LINES * CHUNKS_AT_ONCE;
  for (int at = 0; at < window->count; at += step)
    if (!write_lines(pipeline, window->lines + at, MIN(step, window->count - at), error))
      return false;
  return true;
}

// Progress would get in the way of someone who types the input, or reads a result as it comes.
static bool wants_progress(const Pipeline *pipeline) {
  if (pipeline->destination.is_file)
    return source_is_whole(&pipeline->input) || !isatty(STDIN_FILENO);
  return source_is_whole(&pipeline->input) ? !pipeline->work->streams
                                           : !isatty(STDIN_FILENO) && !isatty(STDOUT_FILENO);
}

void *writer_run(void *context) {
  Pipeline *pipeline = context;
  bool shows_progress = wants_progress(pipeline);
  if (pipeline->destination.is_file) interrupt_defer();  // until the writer is between two writes
  Window *window;
  for (ReadResult result; (result = pipeline_oldest(pipeline, &window)) != READ_END;) {
    if (result == READ_SOME) {
      Error error;
      if (!write_window(pipeline, window, &error)) pipeline_stop(pipeline, &error);
      pipeline_drop_oldest(pipeline);
    }
    obey_signal(pipeline);
    if (shows_progress) show_progress(pipeline);
  }
  report_status_clear();
  return NULL;
}
