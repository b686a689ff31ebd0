#include "cli/lines/media.h"

#include "base/machine.h"
#include "base/path.h"
#include "cli/json_values.h"
#include "cli/lines/record.h"
#include "cli/media/entry.h"
#include "cli/report.h"

#include <inttypes.h>
#include <sys/param.h>
#include <zlib.h>

// A recording under way holds megabytes on the host, and up to hundreds in the engine.
enum { CPU_RECORDINGS = 4, CARD_RECORDINGS = 64, CPU_PICTURES = 32, CARD_PICTURES = 1024 };
enum { REPLICA_WINDOWS = 4, WINDOW_FILE_BYTES = 512 << 20, MOST_THREADS = 16 };

static bool read_entry(const Work *work, SourceLine line, MediaEntry *entry, Error *error) {
  return entry_read(work->options, work->input_format == FORMAT_JSONL,
                    (Slice){line.text, line.length}, entry, error);
}

static bool check_not_output(const Work *work, const MediaEntry *entry, Error *error) {
  const char *output = work->options->output;
  return !path_leads_to(output, &entry->status) ||
         FAIL_USAGE(error, "%s is one of the inputs, which are never overwritten", output);
}

bool media_survey_line(const void *context, SourceLine line, uint32_t *checksum, Error *error) {
  const Work *work = context;
  MediaEntry entry;
  bool ok = read_entry(work, line, &entry, error) || error->fault != FAULT_MEMORY;
  const struct stat *file = &entry.status;
  int64_t marks[] = {file->st_size, file->st_mtim.tv_sec,
                     S_ISREG(file->st_mode) ? 0 : (int64_t)file->st_ino};
  *checksum = (uint32_t)crc32_z(*checksum, (const Bytef *)marks, sizeof marks);
  ok = ok && check_not_output(work, &entry, error);
  entry_free(&entry);
  return ok;
}

static size_t bytes_meant(const MediaEntry *entry) {
  enum { BYTES_A_SECOND = 32000 };  // of 16 kHz in 16 bits
  double whole = (double)entry->status.st_size;
  double part = MAX(entry->end - entry->start, 0) * BYTES_A_SECOND;
  return (size_t)(entry->end ? MIN(part, whole) : whole);
}

bool media_add_line(Pipeline *pipeline, Window *window, Line *line, SourceLine given,
                    Error *error) {
  MediaEntry entry;
  Error failure;
  if (line->failed) return true;
  if (!read_entry(pipeline->work, given, &entry, &failure)) line_fail(line, failure.message);
  line->path = entry.path;
  line->start = entry.start, line->end = entry.end;
  entry.path = NULL;
  // A list from a pipe has had no survey.
  bool ok = check_not_output(pipeline->work, &entry, error) &&
            (!entry.key || (line->id = json_lenient_string(entry.key)) || FAIL_MEMORY(error));
  // In the measure of lines of text, so that a window of large files has fewer of them.
  window->bytes += bytes_meant(&entry) /
                   (WINDOW_FILE_BYTES / WINDOW_BYTES_A_LINE / (size_t)pipeline->window_lines);
  entry_free(&entry);
  return ok;
}

void media_size_windows(Pipeline *pipeline, bool on_cpu) {
  const Options *options = pipeline->work->options;
  int batch = (int)MIN(option_number(options, "batch"), 4 * CARD_PICTURES);
  int threads = (int)option_number(options, "threads");
  int usual = options->command == COMMAND_TRANSCRIBE ? (on_cpu ? CPU_RECORDINGS : CARD_RECORDINGS)
                                                     : (on_cpu ? CPU_PICTURES : CARD_PICTURES);
  pipeline->window_lines = MAX(usual, batch / 2);
  pipeline->replica_windows = REPLICA_WINDOWS;
  pipeline->text_threads = MIN(threads ? threads : machine_threads(), MOST_THREADS);
}

static void prepare_line(Pipeline *pipeline, Line *line) {
  record_make_task(pipeline->work, line);
  if (line->task) pipeline->audio_read += (int64_t)(1000 * xfrun_task_count(line->task, "seconds"));
  pipeline->lines_read++;
}

void media_prepare_window(Pipeline *pipeline, Window *window) {
  if (window->count == 1) {  // it has all threads to itself
    window->lines->threads = pipeline->text_threads;
    prepare_line(pipeline, window->lines);
    return;
  }
#pragma omp parallel for schedule(dynamic) num_threads(pipeline->text_threads)
  for (int i = 0; i < window->count; i++) prepare_line(pipeline, &window->lines[i]);
}

void media_count_progress(Pipeline *pipeline, Line *line) {
  int64_t done = (int64_t)(1000 * xfrun_task_count(line->task, "seconds_done"));
  pipeline->audio_done += done - line->audio_done;
  line->audio_done = done;
}

// The recordings that have not been read yet are taken to be as long as those that have.
void media_show_progress(const Pipeline *pipeline, double seconds) {
  double done = (double)pipeline->audio_done / 1000, read = (double)pipeline->audio_read / 1000;
  int64_t kept = pipeline->destination.lines_kept, lines = kept + pipeline->lines_done;
  if (pipeline->last_line == INT64_MAX || done == 0) {
    report_status(-1, "%" PRId64 " recordings, %.2f hours of audio, %.1f times real time", lines,
                  done / 3600, done / seconds);
    return;
  }
  int64_t total = pipeline->last_line - pipeline->first_line + 1;
  double all = MAX(read * (double)total / (double)MAX(pipeline->lines_read, 1), done);
  long left = (long)((all - done) * seconds / done);
  report_status(((double)kept + (double)total * done / all) / (double)(kept + total),
                "%" PRId64 " of %" PRId64
                " recordings, %.2f hours of audio, %.1f times real time, %ld:%02ld:%02ld left",
                lines, kept + total, done / 3600, done / seconds, left / 3600, left / 60 % 60,
                left % 60);
}

void media_report_warnings(const Work *work, const Line *line) {
  const xfrun_value *result = line->failed ? NULL : xfrun_task_read(line->task, &(Error){0});
  const xfrun_value *warnings = result ? xfrun_get(result, "warnings") : NULL;
  for (size_t i = 0; warnings && work->output_format != FORMAT_JSONL && i < warnings->count; i++)
    report_warning("line %" PRId64 ": %s", line->number, warnings->items[i].text);
}
