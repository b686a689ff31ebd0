#include "text/grammar/numbers.h"

#include "text/grammar/character_set.h"
#include "text/grammar/regex.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { USUAL_DIGITS = 18, POINT = 312, PLACES = POINT + 348 };
#define WHOLE_PART "-?(0|[1-9][0-9]{0,17})"

// A magnitude, with its point after POINT digits. Every double fits.
typedef struct {
  uint8_t digits[PLACES];
} Decimal;

// A double takes the fewest digits that read back as it. Reading rounds in order, so a text on the
// right side of those is on the right side of the bound.
static Decimal to_decimal(long double value) {
  char text[POINT + 8];
  int exponent;
  if (value == floorl(value)) {
    exponent = snprintf(text, sizeof text, "%.0Lf", fabsl(value)) - 1;
  } else {
    double real = fabs((double)value);
    for (int digits = 0; digits < 17; digits++) {
      snprintf(text, sizeof text, "%.*e", digits, real);
      if (strtod(text, NULL) == real) break;
    }
    exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
  }
  Decimal decimal = {0};
  uint8_t *digit = decimal.digits + POINT - 1 - exponent;
  for (const char *at = text; *at && *at != 'e'; at++)
    if (*at >= '0' && *at <= '9') *digit++ = (uint8_t)(*at - '0');
  return decimal;
}

static int whole_digits(const Decimal *decimal) {
  int first = 0;
  while (first < POINT - 1 && !decimal->digits[first]) first++;
  return POINT - first;
}

// The place from which all digits are 0; at least POINT.
static int end_of(const Decimal *decimal) {
  int end = PLACES;
  while (end > POINT && !decimal->digits[end - 1]) end--;
  return end;
}

typedef struct {
  Grammar *grammar;
  Decimal low, high;
  int end, low_end;  // places
  int32_t next;
  int32_t built[PLACES + 1][4];  // a node plus 1, or 0
} Digits;

// Which bounds the digits so far equal.
enum { AT_LOW = 1, AT_HIGH = 2 };

static int32_t build_rest(Digits *d, int place, int ties);

static int32_t build_range(Digits *d, int place, int first, int last, int ties) {
  if (first > last) return NOTHING;
  CharacterSet set = {0};
  set_add(d->grammar, &set, '0' + first, '0' + last);
  int32_t digits = set_keep(d->grammar, &set, false);
  return set_node(d->grammar, digits, false, build_rest(d, place + 1, ties));
}

static int32_t build_digit(Digits *d, int place, int ties, int least) {
  int low = ties & AT_LOW ? d->low.digits[place] : least - 1;
  int high = ties & AT_HIGH ? d->high.digits[place] : 10;
  if (low == high) return ties == AT_HIGH ? NOTHING : build_range(d, place, low, low, ties);
  int32_t all = build_range(d, place, low + 1, high - 1, 0);
  if (ties & AT_LOW) all = grammar_either(d->grammar, all, build_range(d, place, low, low, AT_LOW));
  if (ties & AT_HIGH)
    all = grammar_either(d->grammar, all, build_range(d, place, high, high, AT_HIGH));
  return all;
}

static int32_t build_rest(Digits *d, int place, int ties) {
  if (place >= d->low_end) ties &= ~AT_LOW;
  int32_t *built = &d->built[place][ties];
  if (*built) return *built - 1;
  int32_t more = place < d->end ? build_digit(d, place, ties, 0) : NOTHING;
  if (place == POINT) more = grammar_add(d->grammar, NODE_BYTE, '.', more);
  bool may_end = place >= POINT && !(ties & AT_LOW);
  *built = 1 + grammar_either(d->grammar, more, may_end ? d->next : NOTHING);
  return *built - 1;
}

// Magnitudes from `low` to `high`. With `above_zero`, a `low` of 0 is itself left out.
static int32_t build_magnitudes(Grammar *g, long double low, bool above_zero, long double high,
                                bool whole, int32_t next) {
  if (low > high || (above_zero && high == 0) || isinf(low) || !grammar_spend(g, PLACES))
    return NOTHING;
  Digits d = {g, to_decimal(low), to_decimal(isinf(high) ? 0 : high), .next = next};
  d.end = whole ? POINT : MAX(POINT + USUAL_DIGITS - 1, MAX(end_of(&d.low), end_of(&d.high)));
  if (above_zero && low == 0) d.low.digits[d.end - 1] = 1;
  d.low_end = end_of(&d.low);
  int fewest = whole_digits(&d.low);
  int most = isinf(high) ? MAX(USUAL_DIGITS, MIN(fewest + 1, POINT - 3)) : whole_digits(&d.high);
  int32_t all = NOTHING;
  for (int count = fewest; count <= most; count++) {
    int ties = (count == fewest ? AT_LOW : 0) | (count == most && !isinf(high) ? AT_HIGH : 0);
    all = grammar_either(g, all, build_digit(&d, POINT - count, ties, count > 1));
  }
  return all;
}

// The least value that meets a lower bound. An exclusive 0 stays, as the next double is too small
// to be written out.
static long double least_value(Bound bound, bool whole) {
  if (isinf(bound.value) || (!whole && bound.value == 0)) return bound.value;
  if (whole && fabsl(bound.value) <= 0x1p63L)
    return bound.exclusive ? floorl(bound.value) + 1 : ceill(bound.value);
  double real = (double)bound.value;
  bool outside = real < bound.value || (bound.exclusive && real == bound.value);
  return outside ? nextafter(real, INFINITY) : real;
}

int32_t numbers_compile(Grammar *g, Bound least, Bound most, bool whole, int32_t next) {
  if (isinf(least.value) && isinf(most.value)) {
    const char *any = whole ? WHOLE_PART : WHOLE_PART "(\\.[0-9]{1,17})?([eE][+-]?[0-9]{1,2})?";
    return regex_compile(g, slice_of(any), REGEX_WHOLE, next);
  }
  long double low = least_value(least, whole);
  long double high = -least_value((Bound){-most.value, most.exclusive}, whole);
  bool no_zero = (least.exclusive && least.value == 0) || (most.exclusive && most.value == 0);
  int32_t positive = build_magnitudes(g, fmaxl(low, 0), no_zero, high, whole, next);
  int32_t negative = build_magnitudes(g, fmaxl(-high, 0), true, -low, whole, next);
  return grammar_either(g, positive, grammar_add(g, NODE_BYTE, '-', negative));
}
