#include "text/chat/jinja/render.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHUNK_BYTES = 1 << 14 };

struct Chunk {
  Chunk *next;
  size_t used, size;
  alignas(max_align_t) char bytes[];
};

void render_fail(Render *render, const char *format, ...) {
  char message[sizeof render->error->message - 32];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  // A quoted text may have been cut within a character, and must not steer a terminal.
  size_t length = strlen(message);
  for (size_t at = 0; at < length; at++) {
    at += utf8_valid_length((Slice){message + at, length - at});
    if (at < length) message[at] = '?';
  }
  for (size_t at = 0; at < length; at++) {
    if ((uint8_t)message[at] == 0xC2 && (uint8_t)message[at + 1] < 0xA0) message[at + 1] = '\xA0';
    if ((uint8_t)message[at] < ' ' || message[at] == 0x7F) message[at] = ' ';
  }
  error_format(render->error, FAULT_FAILED, "%s", message);
  if (render->line) error_prepend(render->error, "line %d", render->line);
  longjmp(render->failed, 1);
}

void render_refuse(Render *render, const char *kind, Slice name) {
  render_fail(render, "the %s '%.*s' is not supported", kind, SHOWN(name));
}

static Chunk *add_chunk(Render *render, size_t bytes) {
  bool large = bytes > CHUNK_BYTES / 4;
  size_t size = large ? bytes : CHUNK_BYTES;
  Chunk *chunk = calloc(1, sizeof *chunk + size);
  if (!chunk) {
    (void)FAIL_MEMORY(render->error);
    longjmp(render->failed, 1);
  }
  chunk->size = size;
  // Small things go on filling the first chunk.
  Chunk **link = large && render->chunks ? &render->chunks->next : &render->chunks;
  chunk->next = *link;
  return *link = chunk;
}

void *render_allocate(Render *render, size_t count, size_t size) {
  size_t unit = alignof(max_align_t);
  if (render->memory_left < unit || count > (render->memory_left - unit) / size)
    render_fail(render, "the template takes too much memory");
  size_t bytes = (count * size + unit - 1) / unit * unit;
  render->memory_left -= bytes;
  Chunk *chunk = render->chunks;
  if (!chunk || chunk->size - chunk->used < bytes) chunk = add_chunk(render, bytes);
  chunk->used += bytes;
  return chunk->bytes + chunk->used - bytes;
}

void render_free(Chunk *chunks) {
  for (Chunk *next; chunks; chunks = next) {
    next = chunks->next;
    free(chunks);
  }
}
