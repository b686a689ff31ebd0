// Arithmetic and comparison.
#pragma once

#include "text/chat/jinja/value.h"

// Those that bind alike are neighbours.
typedef enum {
  OPERATOR_ADD,
  OPERATOR_SUBTRACT,
  OPERATOR_JOIN,
  OPERATOR_MULTIPLY,
  OPERATOR_DIVIDE,
  OPERATOR_FLOOR_DIVIDE,
  OPERATOR_REMAINDER,
  OPERATOR_POWER,
  OPERATOR_SIGN,  // 1 or -1 times a number
  OPERATOR_EQUAL,
  OPERATOR_UNEQUAL,
  OPERATOR_LESS,
  OPERATOR_AT_MOST,
  OPERATOR_GREATER,
  OPERATOR_AT_LEAST,
  OPERATOR_IN,
  OPERATOR_NOT_IN,
} Operator;

extern const char *const OPERATOR_SYMBOLS[];

Value operator_apply(Render *, Operator, Value a, Value b);
