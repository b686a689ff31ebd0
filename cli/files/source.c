#include "cli/files/source.h"

#include "base/path.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { READ_BYTES = 1 << 16 };

Source source_of_arguments(char **arguments, int count) {
  return (Source){.arguments = arguments, .argument_count = count, .total = -1};
}

bool source_open(Source *source, const char *path, const char *encoding, Error *error) {
  *source = (Source){.total = -1};
  source->capacity = (size_t)2 * READ_BYTES;
  source->buffer = malloc(source->capacity);
  if (!source->buffer) return FAIL_MEMORY(error);
  source->bytes = bytes_open(path, encoding, error);
  return source->bytes != NULL;
}

void source_close(Source *source) {
  bytes_close(source->bytes);
  free(source->buffer);
}

bool source_is_whole(const Source *source) {
  return !source->bytes || S_ISREG(bytes_file(source->bytes)->st_mode);
}

bool source_is_file(const Source *source, const struct stat *file) {
  return source->bytes && is_same_file(bytes_file(source->bytes), file);
}

static ReadResult read_more(Source *source, double deadline, Error *error) {
  if (source->start) {
    memmove(source->buffer, source->buffer + source->start, source->end - source->start);
    source->searched -= source->start;
    source->end -= source->start;
    source->start = 0;
  }
  if (source->capacity - source->end < READ_BYTES) {
    char *larger = realloc(source->buffer, 2 * source->capacity);
    if (!larger) return (void)FAIL_MEMORY(error), READ_FAILED;
    source->buffer = larger;
    source->capacity *= 2;
  }
  size_t size = 0;
  ReadResult result =
      bytes_read(source->bytes, source->buffer + source->end, READ_BYTES, &size, deadline, error);
  source->end += size;
  source->ended = result == READ_END;
  return source->ended ? READ_SOME : result;
}

// Gives all that has been searched as a line. `closed` says that an LF follows it.
static ReadResult cut_line(Source *source, SourceLine *line, bool closed, Error *error) {
  const char *text = source->buffer + source->start;
  size_t length = source->searched - source->start;
  source->start = source->searched += closed;
  // Files that were joined with cat have marks in the middle too.
  if (length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3)) text += 3, length -= 3;
  if (!closed && !length) return READ_END;
  if (length && text[length - 1] == '\r') length--;
  if (!closed && !source->count && memchr(text, '\r', length)) {
    (void)FAIL(error, "%s ends its lines with CR only; convert it with: tr '\\r' '\\n'",
               bytes_name(source->bytes));
    return READ_FAILED;
  }
  bool too_long = length > MAX_LINE_BYTES;
  *line =
      (SourceLine){.text = text, .length = too_long ? READ_BYTES : length, .too_long = too_long};
  source->skipping = too_long && !closed;
  source->count++;
  return READ_SOME;
}

ReadResult source_next(Source *source, SourceLine *line, double deadline, Error *error) {
  if (!source->bytes) {
    if (source->count == source->argument_count) return READ_END;
    const char *text = source->arguments[source->count++];
    *line = (SourceLine){.text = text, .length = strlen(text)};
    return READ_SOME;
  }
  for (;;) {
    char *end = memchr(source->buffer + source->searched, '\n', source->end - source->searched);
    source->searched = end ? (size_t)(end - source->buffer) : source->end;
    if (source->skipping) {
      source->start = source->searched += end != NULL;
      source->skipping = !end;
      if (end) continue;
    }
    bool past_limit = source->searched - source->start > MAX_LINE_BYTES + READ_BYTES;
    if (end || source->ended || past_limit) return cut_line(source, line, end != NULL, error);
    ReadResult result = read_more(source, deadline, error);
    if (result != READ_SOME) return result;
  }
}

bool source_survey(Source *source, SourceInspector *inspect, const void *context, Error *error) {
  uint32_t checksum = 0;
  SourceLine line;
  ReadResult result;
  while ((result = source_next(source, &line, 0, error)) != READ_END) {
    if (result == READ_FAILED) return false;
    if (result != READ_SOME) continue;
    checksum = crc32_z(checksum, (const Bytef *)line.text, line.length);
    checksum = crc32_z(checksum, (const Bytef *)"\n", 1);
    if (inspect && !inspect(context, line, &checksum, error)) return false;
  }
  source->total = source->count;
  source->checksum = checksum;
  source->count = 0;
  source->start = source->searched = source->end = 0;
  source->ended = source->skipping = false;
  return !source->bytes || bytes_rewind(source->bytes, error);
}
