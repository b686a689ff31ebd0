#include "cli/files/destination.h"

#include "cli/files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

// An unfinished output is known by its start, since a crash may take any amount off its end.
enum { MOST_SEALED_BYTES = 4096 };

static off_t size_of(const char *path) {
  struct stat file;
  return stat(path, &file) == 0 ? file.st_size : 0;
}

static off_t size_of_open(int fd) {
  struct stat file;
  return fstat(fd, &file) == 0 ? file.st_size : 0;
}

static bool refuse_resume(const Destination *to, Error *error) {
  Error cause = *error;
  return FAIL(error, "cannot resume %s: %s; to start over, leave out --resume", to->name,
              cause.message);
}

static bool check_finished(Destination *to, Error *error) {
  const char *path = to->marker.names.file;
  Receipt stored;
  if (!receipt_find(&stored, path))
    return FAIL(error, "it is no unfinished output, and has no record of the job that wrote it");
  if (!receipt_compare(&to->job.receipt, &stored, error)) return false;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return FAIL(error, "%s", strerror(errno));
  to->was_finished = size_of_open(file) == stored.seal.size && seal_holds(&stored.seal, file);
  close(file);
  to->first_failed = stored.first_failed;
  return to->was_finished || FAIL(error, "it has been changed since it was finished");
}

static bool open_file(Destination *to, Error *error) {
  const char *path = to->marker.names.file;
  bool is_new = access(path, F_OK) != 0;
  to->output->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (to->output->fd < 0) return cannot_write(to->name, error);
  to->created = is_new;
  return output_lock(to->output->fd, to->name, error);  // against a run through a hard link
}

static bool open_replacement(Destination *to, Error *error) {
  const char *path = to->marker.names.replacement;
  to->job.replaces = true;
  to->old_file = to->output->fd;
  to->output->name = path;
  to->output->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  return to->output->fd >= 0 || cannot_write(path, error);
}

// The marker is emptied before the lines and filled after them, so that a fingerprint never stands
// beside lines of another run.
static bool begin(Destination *to, Error *error) {
  if (to->begun) return true;
  if (!marker_clear(&to->marker, error) || !output_keep(to->output, 0, error)) return false;
  if (!to->job.replaces) unlink(to->marker.names.replacement);
  to->begun = true;
  return marker_write(&to->marker, &to->job, error);
}

// Whether the lines at `path` are this job's own. If not, the error says why.
static bool can_go_on(const Destination *to, const Order *order, const Receipt *stored,
                      const char *path, WholeLines *whole, Error *error) {
  if (!receipt_compare(&to->job.receipt, stored, error) || !order->repeatable) return false;
  Output lines = *to->output;
  lines.fd = open(path, O_RDONLY | O_CLOEXEC);
  if (lines.fd < 0) return FAIL(error, "%s: %s", path, strerror(errno));
  bool ok = (seal_holds(&stored->seal, lines.fd) || FAIL(error, "something else has changed it")) &&
            output_count(&lines, whole, error) &&
            (whole->lines <= order->lines || FAIL(error, "it has more lines than the input"));
  output_close(&lines);
  return ok;
}

static bool go_on(Destination *to, const Order *order, const MarkerContent *stored,
                  WholeLines whole, Error *error) {
  to->job = *stored;
  to->begun = to->keeps_files = true;
  to->lines_kept = whole.lines;
  Receipt *receipt = &to->job.receipt;
  if (receipt->first_failed > order->skipped + whole.lines) receipt->first_failed = 0;
  if (receipt->seal.start + receipt->seal.size > whole.bytes) receipt->seal = (Seal){0};
  to->first_failed = receipt->first_failed;
  return (!stored->replaces || open_replacement(to, error)) &&
         marker_write(&to->marker, &to->job, error) && output_keep(to->output, whole.bytes, error);
}

static bool open_marked(Destination *to, const Order *order, Error *error) {
  const OutputNames *names = &to->marker.names;
  MarkerContent stored;
  bool found;
  if (!marker_lock(&to->marker, to->name, &stored, &found, error) || !open_file(to, error))
    return false;
  const char *path = stored.replaces ? names->replacement : names->file;
  off_t header = output_header_bytes(to->output), size = size_of(path);
  bool has_lines = found && size && size != header;
  bool has_content = size_of(names->file) && (!found || stored.replaces || has_lines);
  WholeLines whole;
  Error why = {0};
  if (has_lines && can_go_on(to, order, &stored.receipt, path, &whole, &why))
    return go_on(to, order, &stored, whole, error);
  bool is_ours = found && !has_lines && receipt_compare(&to->job.receipt, &stored.receipt, &why);
  if (order->resume && !is_ours && (has_lines || has_content)) {
    *error = why;
    return (!has_lines && check_finished(to, error)) || refuse_resume(to, error);
  }
  // Another job stays resumable until this one has lines of its own.
  return (!has_content || open_replacement(to, error)) && (has_lines || begin(to, error));
}

bool destination_open(Destination *to, Output *output, const Order *order, Error *error) {
  to->output = output;
  to->is_file = output_is_file(order->name);
  if (!to->is_file) return output_open(to->output, order->name, error);
  to->name = to->output->name = order->name;
  char *fingerprint = to->job.receipt.fingerprint;
  if (snprintf(fingerprint, FINGERPRINT_BYTES, "%s", order->fingerprint) >= FINGERPRINT_BYTES)
    return FAIL(error, "the job has too many settings to be put on record");
  const OutputNames *names = &to->marker.names;
  if (!output_names(&to->marker.names, order->name, error)) return false;
  // This needs no permission to write.
  if (order->resume && access(names->marker, F_OK) != 0 && size_of(names->file))
    return check_finished(to, error) || refuse_resume(to, error);
  return open_marked(to, order, error) && (!to->was_finished || marker_remove(&to->marker, error));
}

bool destination_note_failure(Destination *to, int64_t line, Error *error) {
  if (to->first_failed) return true;
  to->first_failed = to->job.receipt.first_failed = line;
  return !to->begun || marker_write(&to->marker, &to->job, error);
}

bool destination_write(Destination *to, const char *data, size_t size, Error *error) {
  if (!to->is_file) return output_write(to->output, data, size, error);
  to->keeps_files = true;
  if (!begin(to, error) || !output_write(to->output, data, size, error)) return false;
  Seal *seal = &to->job.receipt.seal;
  if (seal->size) return true;
  off_t header = output_header_bytes(to->output), written = size_of_open(to->output->fd) - header;
  return !seal_make(seal, to->output->fd, header, MIN(written / 2, MOST_SEALED_BYTES)) ||
         marker_write(&to->marker, &to->job, error);
}

static bool refuse_emptiness(Destination *to, Error *error) {
  to->keeps_files = false;
  return FAIL(error, "%s is left as it was, since %s", to->name,
              to->first_failed ? "no line gave a result" : "the input is empty");
}

static bool replace(Destination *to, bool has_results, const Seal *seal, Error *error) {
  const OutputNames *names = &to->marker.names;
  struct stat old;
  if (fstat(to->old_file, &old) != 0) return cannot_write(to->name, error);
  if (!has_results && old.st_size && !(old.st_size == seal->size && seal_holds(seal, to->old_file)))
    return refuse_emptiness(to, error);
  // A pipe does not say where it comes from, but `cat OUT |` brings just as many bytes.
  if (to->first_failed && to->piped_bytes && to->piped_bytes == old.st_size)
    return FAIL(error,
                "%s seems to be the input too, and lines of it have failed, so it is kept; "
                "the output is in %s",
                to->name, names->replacement);
  receipt_attach(&to->job.receipt, to->output->fd, names->file);
  file_take_over(to->output->fd, &old);
  return rename(names->replacement, names->file) == 0 ||
         FAIL(error, "cannot replace %s: %s; the whole output is in %s", to->name, strerror(errno),
              names->replacement);
}

bool destination_finish(Destination *to, bool has_results, Error *error) {
  if (!to->is_file) return output_finish(to->output, error);
  if (!to->begun) return refuse_emptiness(to, error);
  to->keeps_files = true;
  if (!begin(to, error) || !output_finish(to->output, error)) return false;
  Seal *seal = &to->job.receipt.seal;
  if (!seal_make(seal, to->output->fd, 0, size_of_open(to->output->fd)))
    return FAIL(error, "cannot read %s back: %s", to->output->name, strerror(errno));
  if (!to->job.replaces)
    receipt_attach(&to->job.receipt, to->output->fd, to->marker.names.file);
  else if (!replace(to, has_results || to->lines_kept, seal, error))
    return false;
  return marker_remove(&to->marker, error);
}

static void take_back_files(const Destination *to) {
  const OutputNames *names = &to->marker.names;
  if (to->job.replaces && (to->begun || !size_of(names->replacement))) unlink(names->replacement);
  if (to->created) unlink(names->file);
  if (!to->marker.was_there) marker_remove(&to->marker, &(Error){0});
}

void destination_close(Destination *to) {
  if (to->marker.locked && !to->keeps_files) take_back_files(to);
  if (to->old_file > STDERR_FILENO) close(to->old_file);
  marker_close(&to->marker);
}
