#include "cli/lines/resume.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MARKER_BYTES = 8192 };
#define HEADING "xfrun has not finished this output. Run the same command with --resume.\n"
#define FAILED_LINE "first failed line: "
#define START_OVER "to start over, leave out --resume"

static bool cannot_mark(const Marker *marker, Error *error) {
  return FAIL(error, "cannot write %s: %s", marker->path, strerror(errno));
}

// An output without a marker was finished, or was never ours.
static bool check_finished(Marker *marker, Output *output, const Work *work, int64_t lines,
                           Error *error) {
  WholeLines whole;
  if (!output_open(output, work, O_RDONLY, error) || !output_count(output, &whole, error))
    return false;
  marker->was_finished = whole.exact && whole.lines == lines;
  return marker->was_finished ||
         FAIL(error,
              "cannot resume %s: it is no unfinished output, yet has %" PRId64
              " whole lines for the input's %" PRId64 "; " START_OVER,
              output->name, whole.lines, lines);
}

static bool lock_marker(Marker *marker, const char *output, Error *error) {
  marker->fd = open(marker->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (marker->fd < 0 && errno == ENOENT)
    return FAIL(error, "cannot write %s: %s", output, strerror(errno));
  if (marker->fd < 0) return cannot_mark(marker, error);
  // Some cluster file systems have no locks, which is no reason to stop.
  if (flock(marker->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return FAIL(error, "another xfrun is writing %s", output);
  return true;
}

// The marker is emptied before the output and filled after it, so that a fingerprint never stands
// beside lines of another run.
static bool start_over(Marker *marker, Output *output, const char *record, Error *error) {
  if (ftruncate(marker->fd, 0) != 0) return cannot_mark(marker, error);
  if (!output_keep(output, 0, error)) return false;
  return dprintf(marker->fd, "%s", record) >= 0 || cannot_mark(marker, error);
}

static bool refuse_change(const char *output, const char *record, const char *stored,
                          Error *error) {
  const char *line = record;
  for (size_t i = 0; record[i] == stored[i]; i++)
    if (record[i] == '\n') line = record + i + 1;
  if (line == record)
    return FAIL(error, "cannot resume %s: its marker is damaged; " START_OVER, output);
  const char *what = strchr(line, ' ') + 1;
  return FAIL(error, "cannot resume %s: %.*s has changed; " START_OVER, output,
              (int)strcspn(what, "\n"), what);
}

static bool go_on(Marker *marker, Output *output, const char *record, const char *stored,
                  int64_t skipped, int64_t lines, Error *error) {
  size_t size = strlen(record);
  if (strncmp(stored, record, size) != 0) return refuse_change(output->name, record, stored, error);
  WholeLines whole;
  if (!output_count(output, &whole, error)) return false;
  if (whole.lines > lines)
    return FAIL(error, "cannot resume %s: it has more lines than the input; " START_OVER,
                output->name);
  marker->lines_kept = whole.lines;
  if (!strncmp(stored + size, FAILED_LINE, strlen(FAILED_LINE)) && strchr(stored + size, '\n'))
    marker->first_failed = strtoll(stored + size + strlen(FAILED_LINE), NULL, 10);
  if (marker->first_failed > skipped + whole.lines) marker->first_failed = 0;
  if (!marker->first_failed && ftruncate(marker->fd, (off_t)size) != 0)
    return cannot_mark(marker, error);
  return output_keep(output, whole.bytes, error);
}

bool resume_open(Marker *marker, Output *output, const Work *work, const char *fingerprint,
                 int64_t skipped, int64_t lines, Error *error) {
  const Options *options = work->options;
  *marker = (Marker){.fd = -1};
  char *path;
  if (asprintf(&path, "%s" MARKER_ENDING, options->output) < 0) return FAIL_MEMORY(error);
  marker->path = path;
  struct stat file;
  bool had_marker = access(path, F_OK) == 0;
  if (options->resume && !had_marker && stat(options->output, &file) == 0 && file.st_size)
    return check_finished(marker, output, work, lines, error);

  if (!lock_marker(marker, options->output, error)) return false;
  if (!output_open(output, work, O_RDWR | O_CREAT, error)) {
    if (!had_marker) unlink(path);
    return false;
  }
  char record[MARKER_BYTES], stored[MARKER_BYTES] = "";
  snprintf(record, sizeof record, HEADING "%s", fingerprint);
  if (options->resume && pread(marker->fd, stored, sizeof stored - 1, 0) < 0)
    return FAIL(error, "cannot read %s: %s", path, strerror(errno));
  // A marker that stops short was being written when its run ended, before any result.
  size_t size = strlen(stored);
  if (size < strlen(record) && !strncmp(stored, record, size))
    return start_over(marker, output, record, error);
  return go_on(marker, output, record, stored, skipped, lines, error);
}

bool resume_note_failure(Marker *marker, int64_t line, Error *error) {
  if (marker->first_failed) return true;
  marker->first_failed = line;
  return !marker->path || dprintf(marker->fd, FAILED_LINE "%" PRId64 "\n", line) >= 0 ||
         cannot_mark(marker, error);
}

bool resume_finish(Marker *marker, Error *error) {
  if (!marker->path || unlink(marker->path) == 0 || errno == ENOENT) return true;
  return FAIL(error, "cannot remove %s: %s", marker->path, strerror(errno));
}

void resume_close(Marker *marker) {
  if (marker->path && marker->fd >= 0) close(marker->fd);
  free(marker->path);
}
