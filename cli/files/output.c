#include "cli/files/output.h"

#include "base/path.h"
#include "cli/files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { NPY_HEADER_BYTES = 128, BLOCK_BYTES = 1 << 16, GZIP_WINDOW = 16 + MAX_WBITS };

bool output_is_file(const char *path) {
  if (path_is_standard(path)) return false;
  char followed[PATH_MAX];
  if (path_follow(path, followed) && path_is_stream(followed)) return false;
  struct stat file;
  return stat(path, &file) != 0 || S_ISREG(file.st_mode);
}

Output output_describe(bool gzip, size_t row_bytes) {
  return (Output){
      .name = "standard output", .fd = STDOUT_FILENO, .gzip = gzip, .row_bytes = row_bytes};
}

bool output_open(Output *output, const char *path, Error *error) {
  if (path_is_standard(path)) return true;
  output->name = path;
  output->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  return output->fd >= 0 || cannot_write(output->name, error);
}

off_t output_header_bytes(const Output *output) { return output->row_bytes ? NPY_HEADER_BYTES : 0; }

void output_close(Output *output) {
  if (output->fd > STDERR_FILENO) close(output->fd);
  output->fd = -1;
}

static int64_t count_newlines(const unsigned char *data, size_t size) {
  int64_t count = 0;
  for (size_t i = 0; i < size; i++) count += data[i] == '\n';
  return count;
}

static bool count_plain(int fd, WholeLines *whole) {
  unsigned char block[BLOCK_BYTES];
  ssize_t size;
  for (off_t at = 0; (size = pread(fd, block, sizeof block, at)) > 0; at += size) {
    const unsigned char *last = memrchr(block, '\n', (size_t)size);
    if (last) whole->bytes = at + (last + 1 - block);
    whole->lines += count_newlines(block, (size_t)size);
  }
  return size == 0;
}

// Every write is a gzip member of whole lines, so the last sound member is the place to go on from.
static bool count_gzip(int fd, WholeLines *whole) {
  unsigned char block[BLOCK_BYTES], text[BLOCK_BYTES];
  z_stream stream = {0};
  int status = inflateInit2(&stream, GZIP_WINDOW);
  if (status != Z_OK) return false;
  int64_t lines = 0;
  ssize_t size = 0;
  for (off_t at = 0; status == Z_OK;) {
    if (!stream.avail_in) {
      if ((size = pread(fd, block, sizeof block, at)) <= 0) break;
      at += size;
      stream.next_in = block;
      stream.avail_in = (uInt)size;
    }
    stream.next_out = text;
    stream.avail_out = sizeof text;
    status = inflate(&stream, Z_NO_FLUSH);
    lines += count_newlines(text, sizeof text - stream.avail_out);
    if (status != Z_STREAM_END) continue;
    *whole = (WholeLines){.lines = lines, .bytes = at - stream.avail_in};
    status = inflateReset(&stream);
  }
  inflateEnd(&stream);
  return size >= 0 && status != Z_MEM_ERROR;
}

bool output_count(const Output *output, WholeLines *whole, Error *error) {
  *whole = (WholeLines){0};
  struct stat file;
  bool ok = fstat(output->fd, &file) == 0;
  if (ok && !output->row_bytes) {
    ok = output->gzip ? count_gzip(output->fd, whole) : count_plain(output->fd, whole);
  } else if (ok && file.st_size >= NPY_HEADER_BYTES) {
    whole->lines = (file.st_size - NPY_HEADER_BYTES) / (off_t)output->row_bytes;
    whole->bytes = NPY_HEADER_BYTES + whole->lines * (off_t)output->row_bytes;
  }
  return ok || cannot_read(output->name, error);
}

// The header has a fixed size, so that the row count can be filled in at the end.
static bool write_array_header(const Output *output, int64_t rows, Error *error) {
  char fields[NPY_HEADER_BYTES - 10], header[NPY_HEADER_BYTES + 1];
  snprintf(fields, sizeof fields,
           "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRId64 ", %zu), }", rows,
           output->row_bytes / sizeof(float));
  snprintf(header, sizeof header, "\x93NUMPY\x01%c%c%c%-*s\n", 0, (int)sizeof fields, 0,
           (int)sizeof fields - 1, fields);
  errno = ENOSPC;  // what a short write means
  return pwrite(output->fd, header, NPY_HEADER_BYTES, 0) == NPY_HEADER_BYTES ||
         cannot_write(output->name, error);
}

bool output_keep(Output *output, off_t bytes, Error *error) {
  if (ftruncate(output->fd, bytes) != 0) return cannot_write(output->name, error);
  if (output->row_bytes && !write_array_header(output, 0, error)) return false;
  return lseek(output->fd, 0, SEEK_END) >= 0 || cannot_write(output->name, error);
}

// Takes the unfinished end of a failed write back, if it is the end of a file.
static void take_back(const Output *output, const char *data, size_t written) {
  size_t whole = 0;
  if (output->row_bytes) {
    whole = written - written % output->row_bytes;
  } else if (!output->gzip) {
    const char *last = memrchr(data, '\n', written);
    whole = last ? (size_t)(last + 1 - data) : 0;
  }
  struct stat file;
  if (fstat(output->fd, &file) != 0 || !S_ISREG(file.st_mode)) return;
  if (lseek(output->fd, 0, SEEK_CUR) != file.st_size) return;
  // If this fails too, --resume cuts the file back instead.
  (void)!ftruncate(output->fd, file.st_size - (off_t)(written - whole));
}

static bool write_all(Output *output, const char *data, size_t size, Error *error) {
  for (size_t written = 0; written < size;) {
    ssize_t step = write(output->fd, data + written, size - written);
    if (step >= 0) {
      written += (size_t)step;
    } else if (errno == EAGAIN) {
      poll(&(struct pollfd){.fd = output->fd, .events = POLLOUT}, 1, -1);
    } else if (errno != EINTR) {
      output->reader_gone = errno == EPIPE;
      (void)cannot_write(output->name, error);
      take_back(output, data, written);
      return false;
    }
  }
  return true;
}

static bool write_member(Output *output, const char *data, size_t size, Error *error) {
  if (size > INT32_MAX) return FAIL(error, "cannot write %s: a result is over 2 GiB", output->name);
  z_stream stream = {0};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, 8,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    return FAIL_MEMORY(error);
  uLong room = deflateBound(&stream, size);
  char *packed = malloc(room);
  stream.next_in = (Bytef *)data;
  stream.avail_in = (uInt)size;
  stream.next_out = (Bytef *)packed;
  stream.avail_out = (uInt)room;
  bool ok = packed && deflate(&stream, Z_FINISH) == Z_STREAM_END
                ? write_all(output, packed, stream.total_out, error)
                : FAIL_MEMORY(error);
  deflateEnd(&stream);
  free(packed);
  return ok;
}

bool output_write(Output *output, const char *data, size_t size, Error *error) {
  return output->gzip ? write_member(output, data, size, error)
                      : write_all(output, data, size, error);
}

bool output_finish(Output *output, Error *error) {
  if (output->fd == STDOUT_FILENO) return true;
  WholeLines whole;
  if (output->row_bytes &&
      !(output_count(output, &whole, error) && write_array_header(output, whole.lines, error)))
    return false;
  // A file of no bytes is not gzip.
  if (output->gzip && lseek(output->fd, 0, SEEK_CUR) == 0 && !write_member(output, "", 0, error))
    return false;
  // Network file systems report a full disk only now. Pipes and devices have nothing to sync.
  return fdatasync(output->fd) == 0 || errno == EINVAL || cannot_write(output->name, error);
}
