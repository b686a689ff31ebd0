// Input as lines: those of a file or a pipe, or the command's arguments. Only LF ends a line.
#pragma once

#include "cli/files/bytes.h"

#include <stdint.h>

enum { MAX_LINE_BYTES = 16 << 20 };

typedef struct {
  ByteStream *bytes;  // NULL for arguments
  char **arguments;
  int argument_count;
  int64_t count;  // lines given so far

  // From source_survey; `total` is -1 until then.
  int64_t total;
  uint32_t checksum;

  char *buffer;
  size_t start, searched, end, capacity;
  bool ended, skipping;
} Source;

// Valid until the next call. It has no line end and no byte-order mark.
typedef struct {
  const char *text;
  size_t length;
  bool too_long;  // then the text is only its start
} SourceLine;

// Reads `path`, as bytes_open does.
bool source_open(Source *, const char *path, const char *encoding, Error *);
Source source_of_arguments(char **arguments, int count);
void source_close(Source *);

// Whether all of it is there already: it can be read twice, and never has to be waited for.
bool source_is_whole(const Source *);
// Whether this is the very file that is being read.
bool source_is_file(const Source *, const struct stat *);

ReadResult source_next(Source *, SourceLine *, double deadline, Error *);

// Reads a whole source through to count and checksum its lines, then goes back to the start.
// `inspect`, unless it is NULL, sees each line and may add to the checksum.
typedef bool SourceInspector(const void *context, SourceLine, uint32_t *checksum, Error *);
bool source_survey(Source *, SourceInspector *inspect, const void *context, Error *);
