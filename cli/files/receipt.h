// What is on record about an output file: which job wrote it, whether a line failed, and a checksum
// by which to tell that the file is still that job's. An unfinished output has it in its marker. A
// finished one keeps it in an extended attribute or, where there are none, in a hidden file.
#pragma once

#include "base/error.h"

#include <stdint.h>

enum { FINGERPRINT_BYTES = 3072, RECEIPT_BYTES = FINGERPRINT_BYTES + 128 };

typedef struct {
  int64_t start, size;
  uint32_t sum;
} Seal;

typedef struct {
  char fingerprint[FINGERPRINT_BYTES];
  int64_t first_failed;  // a line number, or 0
  Seal seal;
} Receipt;

// False if the file is too short, or cannot be read.
bool seal_make(Seal *, int file, int64_t start, int64_t size);
bool seal_holds(const Seal *, int file);

// The text's length depends on the fingerprint alone, so that it can be rewritten in place.
void receipt_print(const Receipt *, char text[RECEIPT_BYTES]);
bool receipt_parse(Receipt *, const char *text);

// Whether both are of one job. If not, the error names the first thing that differs.
bool receipt_compare(const Receipt *, const Receipt *stored, Error *);

// `file` is open, and has or will have the name `path`. An output is whole without its receipt, so
// a failure is not reported.
void receipt_attach(const Receipt *, int file, const char *path);
bool receipt_find(Receipt *, const char *path);
