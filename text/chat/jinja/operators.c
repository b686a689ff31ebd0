#include "text/chat/jinja/operators.h"

#include "text/chat/jinja/format.h"
#include "text/chat/jinja/print.h"

#include <math.h>

const char *const OPERATOR_SYMBOLS[] = {"+",  "-",  "~", "*",  "/", "//", "%",  "**",    "-",
                                        "==", "!=", "<", "<=", ">", ">=", "in", "not in"};

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
  for (*result = 1; exponent; exponent /= 2) {
    if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
  }
  return false;
}

static bool integers_overflow(Operator which, int64_t a, int64_t b, int64_t *result) {
  switch (which) {
  case OPERATOR_ADD: return __builtin_add_overflow(a, b, result);
  case OPERATOR_SUBTRACT: return __builtin_sub_overflow(a, b, result);
  case OPERATOR_POWER: return power_overflows(a, b, result);
  case OPERATOR_FLOOR_DIVIDE:
  case OPERATOR_REMAINDER: {
    if (a == INT64_MIN && b == -1) return true;
    bool rounded_up = a % b && (a < 0) != (b < 0);
    *result = which == OPERATOR_REMAINDER ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
  }
  default: return __builtin_mul_overflow(a, b, result);
  }
}

static double floored_remainder(double a, double b) {
  double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : copysign(rest, b);
}

static double on_reals(Operator which, double a, double b) {
  switch (which) {
  case OPERATOR_ADD: return a + b;
  case OPERATOR_SUBTRACT: return a - b;
  case OPERATOR_DIVIDE: return a / b;
  case OPERATOR_FLOOR_DIVIDE: return round((a - floored_remainder(a, b)) / b);
  case OPERATOR_REMAINDER: return floored_remainder(a, b);
  case OPERATOR_POWER: return pow(a, b);
  default: return a * b;
  }
}

static Value on_numbers(Render *render, Operator which, Value a, Value b) {
  if (which >= OPERATOR_DIVIDE && which <= OPERATOR_REMAINDER && !value_is_true(b))
    render_fail(render, "division by zero");
  if (!value_is_whole(a) || !value_is_whole(b) || which == OPERATOR_DIVIDE ||
      (which == OPERATOR_POWER && b.integer < 0))
    return value_real(on_reals(which, value_as_real(a), value_as_real(b)));
  int64_t result;
  if (integers_overflow(which, a.integer, b.integer, &result))
    render_fail(render, "integers of more than 64 bits are not supported");
  return value_integer(result);
}

static Value add_strings(Render *render, Value a, Value b) {
  if (b.safe && !a.safe) a.string = string_escape_html(render, a.string);
  if (a.safe && !b.safe) b.string = string_escape_html(render, b.string);
  string_add(render, &a.string, b.string);
  a.safe = a.safe || b.safe;
  return a;
}

static bool is_repeatable(Value value) {
  return value.kind == VALUE_STRING || value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static Value add_alike(Render *render, Value a, Value b) {
  if (a.kind == VALUE_STRING) return add_strings(render, a, b);
  Sequence sum = *a.sequence;
  for (size_t i = 0; i < b.sequence->count; i++)
    sequence_add(render, &sum, sequence_at(b.sequence, i));
  return value_sequence(render, a.kind, sum);
}

static Value repeat(Render *render, Value part, int64_t times) {
  Value whole = part;
  if (part.kind == VALUE_STRING)
    whole.string = EMPTY_STRING;
  else
    whole = value_sequence(render, part.kind, (Sequence){0});
  for (; times > 0 && value_is_true(part); times--) whole = add_alike(render, whole, part);
  return whole;
}

static bool holds(Render *render, Operator which, Value a, Value b) {
  switch (which) {
  case OPERATOR_EQUAL: return value_equals(render, a, b);
  case OPERATOR_UNEQUAL: return !value_equals(render, a, b);
  case OPERATOR_LESS: return value_compare(render, a, b) < 0;
  case OPERATOR_AT_MOST: return value_compare(render, a, b) <= 0;
  case OPERATOR_GREATER: return value_compare(render, a, b) > 0;
  case OPERATOR_AT_LEAST: return value_compare(render, a, b) >= 0;
  default: return value_contains(render, b, a) == (which == OPERATOR_IN);
  }
}

Value operator_apply(Render *render, Operator which, Value a, Value b) {
  if (which >= OPERATOR_EQUAL) return value_boolean(holds(render, which, a, b));
  if (which == OPERATOR_JOIN)
    return add_strings(render, value_string(print_value(render, a)),
                       value_string(print_value(render, b)));
  if (value_is_number(a) && value_is_number(b)) return on_numbers(render, which, a, b);
  if (which == OPERATOR_ADD && a.kind == b.kind && is_repeatable(a)) return add_alike(render, a, b);
  if (which == OPERATOR_MULTIPLY && is_repeatable(a) && value_is_whole(b))
    return repeat(render, a, b.integer);
  if (which == OPERATOR_MULTIPLY && is_repeatable(b) && value_is_whole(a))
    return repeat(render, b, a.integer);
  if (which == OPERATOR_REMAINDER && a.kind == VALUE_STRING)
    return value_string(format_with_percent(render, a.string, b));
  if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
    value_mismatch(render, a.kind == VALUE_UNDEFINED ? a : b, "an operand");
  render_fail(render, "'%s' does not apply to %s and %s", OPERATOR_SYMBOLS[which],
              value_kind_name(a), value_kind_name(b));
}
