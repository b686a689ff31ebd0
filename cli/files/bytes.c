#include "cli/files/bytes.h"

#include "base/machine.h"
#include "cli/files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <math.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <zlib.h>

enum { BUFFER_BYTES = 1 << 16, SIGNATURE_BYTES = 6, GZIP_WINDOW = 16 + MAX_WBITS };

typedef struct {
  char data[BUFFER_BYTES];
  size_t start, end;
  bool ended;       // no more will be added
  bool recognised;  // its first bytes have been looked at
} Buffer;

// Bytes go from the file to `raw`, through gzip to `plain`, and through iconv to the caller.
struct ByteStream {
  const char *name, *encoding;
  int fd;
  struct stat file;
  off_t origin;
  int64_t received;
  Buffer raw, plain;
  bool verbatim, gzip, inside_member, converts;
  z_stream inflater;
  iconv_t converter;
  size_t unit;  // bytes in the encoding's smallest character
};

typedef struct {
  const char *bytes;
  size_t size;
  const char *name;
} Signature;

static const Signature PACKINGS[] = {{"\x28\xb5\x2f\xfd", 4, "zstd"},
                                     {"\xfd\x37zXZ", 5, "xz"},
                                     {"BZh91A", 6, "bzip2"},
                                     {"PK\x03\x04", 4, "zip"}};
static const Signature MARKS[] = {{"\xff\xfe\0\0", 4, "UTF-32LE"},
                                  {"\0\0\xfe\xff", 4, "UTF-32BE"},
                                  {"\xff\xfe", 2, "UTF-16LE"},
                                  {"\xfe\xff", 2, "UTF-16BE"}};

static size_t held(const Buffer *buffer) { return buffer->end - buffer->start; }

static const char *match(const Buffer *buffer, const Signature *signatures, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (held(buffer) >= signatures[i].size &&
        !memcmp(buffer->data, signatures[i].bytes, signatures[i].size))
      return signatures[i].name;
  return NULL;
}

// A short first line on a pipe must not wait for the bytes after it.
static bool can_recognise(const Buffer *buffer) {
  return buffer->ended || held(buffer) >= SIGNATURE_BYTES ||
         memchr(buffer->data, '\n', buffer->end);
}

static size_t make_room(Buffer *buffer) {
  memmove(buffer->data, buffer->data + buffer->start, held(buffer));
  buffer->end -= buffer->start;
  buffer->start = 0;
  return BUFFER_BYTES - buffer->end;
}

static size_t take(Buffer *buffer, char *to, size_t room) {
  size_t size = MIN(room, held(buffer));
  memcpy(to, buffer->data + buffer->start, size);
  buffer->start += size;
  return size;
}

static ReadResult fail(const ByteStream *bytes, const char *reason, Error *error) {
  error_format(error, FAULT_FAILED, "%s: %s", bytes->name, reason);
  return READ_FAILED;
}

// Asked after a read, so that no byte from after a change is passed on.
static bool has_changed(const ByteStream *bytes) {
  struct stat now;
  const struct stat *then = &bytes->file;
  return S_ISREG(then->st_mode) && fstat(bytes->fd, &now) == 0 &&
         (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
          now.st_mtim.tv_nsec != then->st_mtim.tv_nsec);
}

// This and fill_plain give READ_SOME after any step forward, the end of the data included.
static ReadResult fill_raw(ByteStream *bytes, double deadline, Error *error) {
  if (!S_ISREG(bytes->file.st_mode)) {
    struct pollfd wanted = {.fd = bytes->fd, .events = POLLIN};
    double seconds = fmin(fmax(deadline - machine_seconds(), 0), 60);
    if (poll(&wanted, 1, (int)ceil(seconds * 1000)) <= 0) return READ_NOTHING_YET;
  }
  Buffer *raw = &bytes->raw;
  size_t room = make_room(raw);
  ssize_t size = read(bytes->fd, raw->data + raw->end, room);
  if (size < 0 && (errno == EINTR || errno == EAGAIN)) return READ_NOTHING_YET;
  if (size < 0) return fail(bytes, strerror(errno), error);
  if (has_changed(bytes)) return fail(bytes, "it has changed while it was being read", error);
  raw->end += (size_t)size;
  bytes->received += size;
  raw->ended = size == 0;
  return READ_SOME;
}

static ReadResult recognise_packing(ByteStream *bytes, Error *error) {
  bytes->raw.recognised = true;
  const char *packing = match(&bytes->raw, PACKINGS, sizeof PACKINGS / sizeof *PACKINGS);
  if (packing) {
    error_format(error, FAULT_FAILED, "%s is a %s file; unpack it, or pack it with gzip",
                 bytes->name, packing);
    return READ_FAILED;
  }
  if (!match(&bytes->raw, &(Signature){"\x1f\x8b", 2, "gzip"}, 1)) return READ_SOME;
  bytes->inflater = (z_stream){0};
  bytes->gzip = inflateInit2(&bytes->inflater, GZIP_WINDOW) == Z_OK;
  return bytes->gzip ? READ_SOME : fail(bytes, "out of host memory", error);
}

static ReadResult inflate_some(ByteStream *bytes, double deadline, Error *error) {
  Buffer *raw = &bytes->raw, *plain = &bytes->plain;
  z_stream *stream = &bytes->inflater;
  stream->avail_out = (uInt)make_room(plain);
  stream->next_out = (Bytef *)plain->data + plain->end;
  stream->next_in = (Bytef *)raw->data + raw->start;
  stream->avail_in = (uInt)held(raw);
  int status = inflate(stream, Z_SYNC_FLUSH);
  raw->start = raw->end - stream->avail_in;
  plain->end = BUFFER_BYTES - stream->avail_out;
  if (status == Z_BUF_ERROR)
    return raw->ended ? fail(bytes, "the gzip data is cut off", error)
                      : fill_raw(bytes, deadline, error);
  if (status != Z_OK && status != Z_STREAM_END)
    return fail(bytes, "the gzip data is damaged", error);
  bytes->inside_member = status == Z_OK;
  if (!bytes->inside_member) inflateReset(stream);
  return READ_SOME;
}

static ReadResult fill_plain(ByteStream *bytes, double deadline, Error *error) {
  Buffer *raw = &bytes->raw, *plain = &bytes->plain;
  if (!raw->recognised)
    return can_recognise(raw) ? recognise_packing(bytes, error) : fill_raw(bytes, deadline, error);
  if (bytes->gzip && (bytes->inside_member || held(raw)))
    return inflate_some(bytes, deadline, error);
  if (!held(raw) && !raw->ended) return fill_raw(bytes, deadline, error);
  size_t room = make_room(plain);
  plain->ended = !held(raw);
  plain->end += take(raw, plain->data + plain->end, room);
  return READ_SOME;
}

// The size of a second newline, since the first may come with a byte-order mark. It is 0 for an
// encoding that iconv does not know.
static size_t unit_of(const char *encoding) {
  iconv_t probe = iconv_open(encoding, "UTF-8");
  if ((intptr_t)probe == -1) return 0;
  size_t size = 0;
  for (int i = 0; i < 2; i++) {
    char newline = '\n', encoded[16], *in = &newline, *out = encoded;
    iconv(probe, &in, &(size_t){1}, &out, &(size_t){sizeof encoded});
    size = (size_t)(out - encoded);
  }
  iconv_close(probe);
  return size;
}

// A byte-order mark is converted with the rest, and dropped by whoever cuts lines.
static ReadResult start_converting(ByteStream *bytes, Error *error) {
  bytes->plain.recognised = true;
  const char *encoding = bytes->encoding;
  if (!encoding) encoding = match(&bytes->plain, MARKS, sizeof MARKS / sizeof *MARKS);
  if (!encoding) return READ_SOME;
  bytes->unit = unit_of(encoding);
  bytes->converter = iconv_open("UTF-8", encoding);
  bytes->converts = (intptr_t)bytes->converter != -1;
  return bytes->converts ? READ_SOME : fail(bytes, "this system's iconv cannot read it", error);
}

static size_t convert(ByteStream *bytes, char *to, size_t room) {
  Buffer *plain = &bytes->plain;
  char *in = plain->data + plain->start, *out = to;
  size_t left = held(plain);
  // A converter may hold a letter back until it has seen whether an accent follows.
  char **source = !left && plain->ended ? NULL : &in;
  bool stuck = iconv(bytes->converter, source, &left, &out, &room) == (size_t)-1 && out == to;
  if (stuck && (errno == EILSEQ || plain->ended)) {
    // A byte that UTF-8 never has stands for the broken character, so that only its line fails.
    *out++ = '\xff';
    left -= MIN(left, bytes->unit);
  }
  plain->start = plain->end - left;
  return (size_t)(out - to);
}

ReadResult bytes_read(ByteStream *bytes, char *to, size_t room, size_t *size, double deadline,
                      Error *error) {
  Buffer *plain = &bytes->plain;
  ReadResult result = READ_SOME;
  while (result == READ_SOME) {
    if (plain->recognised) {
      *size = bytes->converts ? convert(bytes, to, room) : take(plain, to, room);
      if (*size) break;
      if (plain->ended) return READ_END;
    }
    result = !plain->recognised && can_recognise(plain) ? start_converting(bytes, error)
                                                        : fill_plain(bytes, deadline, error);
  }
  return result;
}

static void forget_content(ByteStream *bytes) {
  if (bytes->gzip) inflateEnd(&bytes->inflater);
  if (bytes->converts) iconv_close(bytes->converter);
  bytes->gzip = bytes->inside_member = bytes->converts = false;
  memset(&bytes->raw, 0, sizeof bytes->raw);
  memset(&bytes->plain, 0, sizeof bytes->plain);
  bytes->raw.recognised = bytes->plain.recognised = bytes->verbatim;
}

bool bytes_rewind(ByteStream *bytes, Error *error) {
  forget_content(bytes);
  if (lseek(bytes->fd, bytes->origin, SEEK_SET) >= 0) return true;
  return FAIL(error, "%s: %s", bytes->name, strerror(errno));
}

ByteStream *bytes_open(const char *path, const char *encoding, Error *error) {
  if (encoding && (!*encoding || !unit_of(encoding))) {
    (void)FAIL_USAGE(error, "--encoding '%.80s' is not among those of 'iconv -l'", encoding);
    return NULL;
  }
  ByteStream *bytes = calloc(1, sizeof *bytes);
  if (!bytes) return (void)FAIL_MEMORY(error), NULL;
  bytes->encoding = encoding;
  bytes->name = input_name(path);
  bytes->fd = path_is_standard(path) ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
  bool opened = bytes->fd >= 0 && fstat(bytes->fd, &bytes->file) == 0;
  if (!opened || S_ISDIR(bytes->file.st_mode)) {
    (void)FAIL(error, "cannot read %s: %s", bytes->name, strerror(opened ? EISDIR : errno));
    bytes_close(bytes);
    return NULL;
  }
  bytes->origin = lseek(bytes->fd, 0, SEEK_CUR);
  return bytes;
}

ByteStream *bytes_open_verbatim(const char *path, Error *error) {
  ByteStream *bytes = bytes_open(path, NULL, error);
  if (bytes) bytes->verbatim = bytes->raw.recognised = bytes->plain.recognised = true;
  return bytes;
}

void bytes_close(ByteStream *bytes) {
  if (!bytes) return;
  forget_content(bytes);
  if (bytes->fd > STDIN_FILENO) close(bytes->fd);
  free(bytes);
}

const char *bytes_name(const ByteStream *bytes) { return bytes->name; }
const struct stat *bytes_file(const ByteStream *bytes) { return &bytes->file; }

int64_t bytes_piped(const ByteStream *bytes) {
  return S_ISREG(bytes->file.st_mode) ? 0 : bytes->received;
}
