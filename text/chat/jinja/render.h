// The state of one parse or one rendering: its memory, its budgets and its way out. All memory
// comes from here and is freed at once, so a failure can jump straight back to jinja.c.
#pragma once

#include "text/chat/jinja/jinja.h"

#include <setjmp.h>

typedef struct Chunk Chunk;

typedef struct {
  Chunk *chunks;
  size_t memory_left, steps_left;
  size_t longest_string;
  int depth;
  int line;  // of the template, for messages
  Error *error;
  jmp_buf failed;
} Render;

_Noreturn void render_fail(Render *, const char *format, ...) __attribute__((format(printf, 2, 3)));
// For what Jinja can do and this subset cannot. `kind` is a noun, such as "filter".
_Noreturn void render_refuse(Render *, const char *kind, Slice name);

void *render_allocate(Render *, size_t count, size_t size);  // zeroed
void render_free(Chunk *);

#define RENDER_NEW(render, type) ((type *)render_allocate(render, 1, sizeof(type)))
// The arguments of "%.*s", short enough for a message.
#define SHOWN(text) (int)((text).length < 200 ? (text).length : 200), (text).bytes

static inline void render_spend(Render *render, size_t steps) {
  if (steps > render->steps_left) render_fail(render, "the template takes too many steps");
  render->steps_left -= steps;
}

// Copying or comparing bytes is far cheaper than evaluating a node.
static inline void render_spend_bytes(Render *render, size_t bytes) {
  render_spend(render, 1 + bytes / 16);
}

static inline void render_descend(Render *render) {
  render_spend(render, 1);
  if (++render->depth > JINJA_MAX_DEPTH)
    render_fail(render, "the template nests more than %d deep", JINJA_MAX_DEPTH);
}

static inline void render_ascend(Render *render) { render->depth--; }
