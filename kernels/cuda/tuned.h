// A rule's number, which the environment may override while it is being measured.
#pragma once

#include <stdlib.h>

static inline int tuned(const char *name, int usual) {
  const char *text = getenv(name);
  return text ? atoi(text) : usual;
}
