// The part of Jinja that chat templates use, set up as transformers sets it up: blocks trimmed,
// loop controls, no way to change a list or a mapping, and its `tojson`, `raise_exception`,
// `strftime_now` and `generation`. A template is untrusted, so its time and memory are bounded.
#pragma once

#include "base/text.h"

#include <jansson.h>

enum {
  JINJA_MAX_SOURCE = 1 << 20,  // bytes of a template
  JINJA_MAX_DEPTH = 400,       // of expressions, blocks, calls and data, taken together
  // What one rendering may use, and how much more for each byte of its variables.
  JINJA_STEPS = 20 * 1000 * 1000,
  JINJA_STEPS_A_BYTE = 200,
  JINJA_MEMORY = 64 << 20,
  JINJA_MEMORY_A_BYTE = 200,
  JINJA_OUTPUT = 1 << 20,
  JINJA_OUTPUT_A_BYTE = 16,
};

// Never changes, so any number of threads may share one.
typedef struct Jinja Jinja;

// Messages begin with the template's line.
Jinja *jinja_parse(Slice source, Error *);
void jinja_free(Jinja *);

// Says what mark the bytes of a string in the variables get. It is given the variable's name, how
// deep in it the string lies, and the object that holds the string under `key` (else both NULL).
typedef uint8_t JinjaMarker(const char *variable, int depth, const json_t *owner, const char *key);

// Replaces the contents of `text` with valid UTF-8, and those of `marks` with a byte for each of
// its bytes: 0 for the template's own, else the mark of the string that it came from, however that
// was cut, joined or quoted on the way. `variables` is an object. Without a marker all marks are 0.
bool jinja_render(const Jinja *, const json_t *variables, JinjaMarker *, Text *text, Text *marks,
                  Error *);
