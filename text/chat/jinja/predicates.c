// Jinja's tests, which follow `is`.
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/operators.h"

// Sets of kinds. Python's rules put what is undefined in some that one would not expect.
#define KIND(name) (1 << VALUE_##name)
enum {
  NUMBERS = KIND(BOOLEAN) | KIND(INTEGER) | KIND(REAL),
  SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(MAPPING),
  ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
  CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION),
};

static Value is_of_kind(const Call *call) {
  return value_boolean(call->variant >> call->self.kind & 1);
}

static Value is_truth(const Call *call) {
  return value_boolean(call->self.kind == VALUE_BOOLEAN && call->self.integer == call->variant);
}

static Value other_of(const Call *call) {
  if (!call->given[0].kind) value_mismatch(call->render, call->given[0], "a value to test by");
  return call->given[0];
}

static Value compares(const Call *call) {
  return operator_apply(call->render, (Operator)call->variant, call->self, other_of(call));
}

static Value is_same(const Call *call) {
  Value self = call->self, other = other_of(call);
  if (self.kind != other.kind) return value_boolean(false);
  if (value_has_items(self)) return value_boolean(self.sequence == other.sequence);
  if (self.kind == VALUE_MAPPING) return value_boolean(self.mapping == other.mapping);
  return value_boolean(self.kind != VALUE_UNDEFINED && value_equals(call->render, self, other));
}

static Value leaves_rest(const Call *call, Value divisor, int rest) {
  Value found = operator_apply(call->render, OPERATOR_REMAINDER, call->self, divisor);
  return value_boolean(value_equals(call->render, found, value_integer(rest)));
}

static Value has_parity(const Call *call) {
  return leaves_rest(call, value_integer(2), call->variant);
}

static Value is_divisible(const Call *call) { return leaves_rest(call, other_of(call), 0); }

const Builtin JINJA_TESTS[] = {
    {"defined", is_of_kind, "", 0xFFFF ^ KIND(UNDEFINED)},
    {"undefined", is_of_kind, "", KIND(UNDEFINED)},
    {"none", is_of_kind, "", KIND(NONE)},
    {"boolean", is_of_kind, "", KIND(BOOLEAN)},
    {"integer", is_of_kind, "", KIND(INTEGER)},
    {"float", is_of_kind, "", KIND(REAL)},
    {"number", is_of_kind, "", NUMBERS},
    {"string", is_of_kind, "", KIND(STRING)},
    {"mapping", is_of_kind, "", KIND(MAPPING)},
    {"sequence", is_of_kind, "", SEQUENCES},
    {"iterable", is_of_kind, "", ITERABLES},
    {"callable", is_of_kind, "", CALLABLES},
    {"true", is_truth, "", true},
    {"false", is_truth, "", false},
    {"sameas", is_same, "other", 0},
    {"even", has_parity, "", 0},
    {"odd", has_parity, "", 1},
    {"divisibleby", is_divisible, "num", 0},
    {"in", compares, "seq", OPERATOR_IN},
    {"equalto", compares, "b", OPERATOR_EQUAL},
    {"eq", compares, "b", OPERATOR_EQUAL},
    {"==", compares, "b", OPERATOR_EQUAL},
    {"ne", compares, "b", OPERATOR_UNEQUAL},
    {"!=", compares, "b", OPERATOR_UNEQUAL},
    {"lessthan", compares, "b", OPERATOR_LESS},
    {"lt", compares, "b", OPERATOR_LESS},
    {"<", compares, "b", OPERATOR_LESS},
    {"le", compares, "b", OPERATOR_AT_MOST},
    {"<=", compares, "b", OPERATOR_AT_MOST},
    {"greaterthan", compares, "b", OPERATOR_GREATER},
    {"gt", compares, "b", OPERATOR_GREATER},
    {">", compares, "b", OPERATOR_GREATER},
    {"ge", compares, "b", OPERATOR_AT_LEAST},
    {">=", compares, "b", OPERATOR_AT_LEAST},
    {0},
};
