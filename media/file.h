// What a recording or a picture is read from: a file, a pipe, or bytes in memory.
#pragma once

#include "base/bytes.h"
#include "base/error.h"

// One of the two. A path of "-" is standard input.
typedef struct {
  const char *path;
  Bytes bytes;
} MediaSource;

typedef struct {
  int descriptor;  // -1 for bytes
  Bytes bytes;
  int64_t size;  // -1 for a pipe, which can only be read in order
} MediaFile;

// It borrows the source's bytes. No message names the path. Close it even if this fails.
bool media_open(MediaFile *, MediaSource, Error *);
void media_close(MediaFile *);

// Gives the count, which is less than `size` only at the end; -1 after a failure. A pipe gives its
// next bytes, whatever `offset` says.
int64_t media_read(const MediaFile *, int64_t offset, void *to, int64_t size, Error *);

// Turns a pipe into a temporary file that holds `taken`, which has been read from it, and the rest.
bool media_spool(MediaFile *, Bytes taken, Error *);

// An empty file without a name in TMPDIR, and bytes added to its end.
bool media_create(MediaFile *, Error *);
bool media_append(MediaFile *, const void *bytes, size_t size, Error *);
