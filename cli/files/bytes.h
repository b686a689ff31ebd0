// A file or a pipe as a stream of UTF-8 bytes. Gzip is recognised by content and undone. A pipe
// is never asked for more than it has, so a line is seen as soon as it is written. A file that
// changes while it is open fails to read.
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

typedef enum { READ_SOME, READ_NOTHING_YET, READ_END, READ_FAILED } ReadResult;

typedef struct ByteStream ByteStream;

// A `path` of NULL or "-" is standard input. `encoding` is a name that iconv knows; with NULL it is
// UTF-8, or what a byte-order mark says.
ByteStream *bytes_open(const char *path, const char *encoding, Error *);
// For what is no text: nothing is unpacked or decoded.
ByteStream *bytes_open_verbatim(const char *path, Error *);
void bytes_close(ByteStream *);

const char *bytes_name(const ByteStream *);
const struct stat *bytes_file(const ByteStream *);
// How many bytes have come from a pipe, before any unpacking; 0 for a regular file.
int64_t bytes_piped(const ByteStream *);

// `room` is at least 4. A pipe or terminal is waited for until `deadline`, on machine_seconds.
ReadResult bytes_read(ByteStream *, char *to, size_t room, size_t *size, double deadline, Error *);

// For a regular file only.
bool bytes_rewind(ByteStream *, Error *);
