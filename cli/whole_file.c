#include "cli/whole_file.h"

#include "base/path.h"
#include "cli/lines/bytes.h"
#include "weights/container/temporary.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { PIECE = 1 << 16 };

static bool is_standard(const char *path) { return !path || !strcmp(path, "-"); }

static bool add_piece(const char *name, Slice piece, size_t limit, Text *text, Error *error) {
  if (text->length + piece.length > limit)
    return FAIL(error, "%s has more than %zu MiB", name, limit >> 20);
  return text_add(text, piece.bytes, piece.length, error);
}

bool whole_file_read_text(const char *path, const char *encoding, size_t limit, Text *text,
                          Error *error) {
  ByteStream *stream = bytes_open(path, encoding, error);
  ReadResult result = stream ? READ_SOME : READ_FAILED;
  char piece[PIECE];
  for (size_t size = 0; result == READ_SOME || result == READ_NOTHING_YET;) {
    result = bytes_read(stream, piece, sizeof piece, &size, INFINITY, error);
    if (result == READ_SOME &&
        !add_piece(bytes_name(stream), (Slice){piece, size}, limit, text, error))
      result = READ_FAILED;
  }
  if (stream) bytes_close(stream);
  return result == READ_END;
}

bool whole_file_read_bytes(const char *path, size_t limit, Text *text, Error *error) {
  FILE *file = is_standard(path) ? stdin : fopen(path, "r");
  const char *name = is_standard(path) ? "standard input" : path;
  if (!file) return FAIL(error, "cannot open %s: %s", name, strerror(errno));
  char piece[PIECE];
  bool ok = true;
  while (ok && !feof(file)) {
    Slice read = {piece, fread(piece, 1, sizeof piece, file)};
    ok = ferror(file) ? FAIL(error, "cannot read %s: %s", name, strerror(errno))
                      : add_piece(name, read, limit, text, error);
  }
  if (file != stdin) fclose(file);
  return ok;
}

static bool write_all(int file, const char *name, Slice content, Error *error) {
  for (size_t done = 0; done < content.length;) {
    ssize_t size = write(file, content.bytes + done, content.length - done);
    if (size < 0 && errno == EPIPE) return true;
    if (size < 0 && errno != EINTR)
      return FAIL(error, "cannot write %s: %s", name, strerror(errno));
    done += size > 0 ? (size_t)size : 0;
  }
  return true;
}

static bool write_stream(const char *path, Slice content, Error *error) {
  FILE *file = fopen(path, "a");
  if (!file) return FAIL(error, "cannot write %s: %s", path, strerror(errno));
  bool ok = write_all(fileno(file), path, content, error);
  fclose(file);
  return ok;
}

static bool begin_draft(Temporary *draft, const char *path, Error *error) {
  return temporary_create_unswept(draft, path, error) || FAIL_IN(error, "cannot write %s", path);
}

static bool end_draft(Temporary *draft, const char *path, bool ok, Error *error) {
  ok = ok && (temporary_keep(draft, error) || FAIL_IN(error, "cannot write %s", path));
  temporary_close(draft);
  return ok;
}

bool whole_file_write(const char *path, Slice content, Error *error) {
  if (is_standard(path)) return write_all(STDOUT_FILENO, "standard output", content, error);
  struct stat old;
  if (path_is_stream(path) || (stat(path, &old) == 0 && !S_ISREG(old.st_mode)))
    return write_stream(path, content, error);
  Temporary draft;
  return begin_draft(&draft, path, error) &&
         end_draft(&draft, path, write_all(draft.file, path, content, error), error);
}

bool whole_file_copy(const char *from, const char *to, Error *error) {
  FILE *file = fopen(from, "r");
  if (!file) return FAIL(error, "cannot open %s: %s", from, strerror(errno));
  char piece[PIECE];
  Temporary draft;
  bool begun = begin_draft(&draft, to, error), ok = begun;
  struct stat old;
  if (begun && fstat(fileno(file), &old) == 0) fchmod(draft.file, (old.st_mode & 0777) | S_IWUSR);
  while (ok && !feof(file)) {
    Slice read = {piece, fread(piece, 1, sizeof piece, file)};
    ok = ferror(file) ? FAIL(error, "cannot read %s: %s", from, strerror(errno))
                      : write_all(draft.file, to, read, error);
  }
  ok = begun && end_draft(&draft, to, ok, error);
  fclose(file);
  return ok;
}
