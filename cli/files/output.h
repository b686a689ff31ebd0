// Where results go: standard output or a file, plain, gzipped or a NumPy array. Whatever happens to
// the process, what is in the file can be cut back to whole lines and continued.
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

typedef struct {
  const char *name;
  int fd;
  bool gzip;
  size_t row_bytes;  // of an array; 0 for lines
  bool reader_gone;  // a write failed because the pipe was closed, which is no error
} Output;

typedef struct {
  int64_t lines;
  off_t bytes;
} WholeLines;

// Whether this names a file that can be resumed, not a pipe, a device or, as NULL and "-" do,
// standard output.
bool output_is_file(const char *path);

// Standard output. `row_bytes` is as in the Output.
Output output_describe(bool gzip, size_t row_bytes);
// For all that is not such a file.
bool output_open(Output *, const char *path, Error *);
void output_close(Output *);

// What comes before the first line.
off_t output_header_bytes(const Output *);
bool output_count(const Output *, WholeLines *, Error *);
// Drops all but the first `bytes` of a file, and goes on from there.
bool output_keep(Output *, off_t bytes, Error *);

// Takes whole lines. If it fails, no part of a line stays in a file.
bool output_write(Output *, const char *data, size_t size, Error *);
// Completes the format, and sees a file on to its disk.
bool output_finish(Output *, Error *);
