#include "cli/files/whole_file.h"

#include "cli/files/bytes.h"
#include "cli/files/output.h"
#include "weights/container/temporary.h"

#include <math.h>
#include <unistd.h>

enum { PIECE_BYTES = 1 << 16 };

// Waits for the next piece, which is empty at the end.
static bool read_piece(ByteStream *stream, char piece[PIECE_BYTES], size_t *size, Error *error) {
  ReadResult result = READ_NOTHING_YET;
  *size = 0;
  while (result == READ_NOTHING_YET)
    result = bytes_read(stream, piece, PIECE_BYTES, size, INFINITY, error);
  return result != READ_FAILED;
}

// Closes the stream, which is NULL if it failed to open.
static bool read_all(ByteStream *stream, size_t limit, Text *text, Error *error) {
  char piece[PIECE_BYTES];
  size_t size;
  bool ok = stream;
  while (ok && (ok = read_piece(stream, piece, &size, error)) && size)
    ok = text->length + size > limit
             ? FAIL(error, "%s has more than %zu MiB", bytes_name(stream), limit >> 20)
             : text_add(text, piece, size, error);
  bytes_close(stream);
  return ok;
}

bool whole_file_read_text(const char *path, const char *encoding, size_t limit, Text *text,
                          Error *error) {
  return read_all(bytes_open(path, encoding, error), limit, text, error);
}

bool whole_file_read_bytes(const char *path, size_t limit, Text *text, Error *error) {
  return read_all(bytes_open_verbatim(path, error), limit, text, error);
}

static bool write_stream(const char *path, Slice content, Error *error) {
  Output output = output_describe(false, 0);
  bool ok = output_open(&output, path, error) &&
            (output_write(&output, content.bytes, content.length, error) || output.reader_gone);
  output_close(&output);
  return ok;
}

static bool begin_draft(Temporary *draft, const char *path, Error *error) {
  return temporary_create_unswept(draft, path, error) || FAIL_IN(error, "cannot write %s", path);
}

static bool add_to_draft(const Temporary *draft, const char *path, Slice piece, Error *error) {
  return output_write(&(Output){.name = path, .fd = draft->file}, piece.bytes, piece.length, error);
}

static bool end_draft(Temporary *draft, const char *path, bool ok, Error *error) {
  ok = ok && (temporary_keep(draft, error) || FAIL_IN(error, "cannot write %s", path));
  temporary_close(draft);
  return ok;
}

bool whole_file_write(const char *path, Slice content, Error *error) {
  if (!output_is_file(path)) return write_stream(path, content, error);
  Temporary draft;
  return begin_draft(&draft, path, error) &&
         end_draft(&draft, path, add_to_draft(&draft, path, content, error), error);
}

static bool copy_to_draft(ByteStream *from, const Temporary *draft, const char *to, Error *error) {
  fchmod(draft->file, (bytes_file(from)->st_mode & ACCESSPERMS) | S_IWUSR);
  char piece[PIECE_BYTES];
  for (size_t size = 1; size;)
    if (!read_piece(from, piece, &size, error) ||
        !add_to_draft(draft, to, (Slice){piece, size}, error))
      return false;
  return true;
}

bool whole_file_copy(const char *from, const char *to, Error *error) {
  ByteStream *stream = bytes_open_verbatim(from, error);
  Temporary draft;
  bool ok = stream && begin_draft(&draft, to, error) &&
            end_draft(&draft, to, copy_to_draft(stream, &draft, to, error), error);
  bytes_close(stream);
  return ok;
}
