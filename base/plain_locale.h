// The program that calls the library may have chosen a locale in which strtod stops at the point
// of "0.5", or in which "i" is not the small "I".
#pragma once

#include <locale.h>

// Returns the thread's locale so far, or 0 if it stays.
static inline locale_t plain_locale_enter(void) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  return plain ? uselocale(plain) : plain;
}

static inline void plain_locale_leave(const locale_t *outer) {
  if (*outer) freelocale(uselocale(*outer));
}

// Puts this thread in the "C" locale until the end of the block.
#define IN_PLAIN_LOCALE \
  locale_t outer_locale __attribute__((cleanup(plain_locale_leave), unused)) = plain_locale_enter()
