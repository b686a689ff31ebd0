// A template's values, which behave as Python's do.
#pragma once

#include "text/chat/jinja/marked.h"

typedef enum {
  VALUE_ABSENT,  // an argument that was not given; templates never see it
  VALUE_UNDEFINED,
  VALUE_NONE,
  VALUE_BOOLEAN,
  VALUE_INTEGER,
  VALUE_REAL,
  VALUE_STRING,
  VALUE_LIST,
  VALUE_TUPLE,
  VALUE_VIEW,       // a range, or a mapping's keys, values or items
  VALUE_GENERATOR,  // what `map` and `select` give: true even if empty, and spent once read
  VALUE_MAPPING,
  VALUE_NAMESPACE,
  VALUE_LOOP,
  VALUE_MACRO,
  VALUE_FUNCTION,
} ValueKind;

typedef struct Sequence Sequence;
typedef struct Mapping Mapping;

typedef struct Value {
  ValueKind kind;
  bool safe;  // a string that went through `safe`, which escapes for HTML whatever is added to it
  union {
    int64_t integer;  // booleans too
    double real;
    String string;  // for what is undefined, its name
    Sequence *sequence;
    Mapping *mapping;
    struct Loop *loop;
    struct {
      const struct Node *node;
      struct Scope *scope;
    } macro;
    struct {
      const struct Builtin *builtin;
      const struct Value *self;  // of a method
    } function;
  };
} Value;

// A view like String, which starts zeroed. Without items it is a range.
struct Sequence {
  Value *items;
  size_t count;
  struct SequenceRoom *room;
  int64_t first, stride;
};

// In the order of insertion.
struct Mapping {
  Sequence keys, values;
};

#define NONE_VALUE ((Value){.kind = VALUE_NONE})

static inline Value value_boolean(bool truth) {
  return (Value){.kind = VALUE_BOOLEAN, .integer = truth};
}
static inline Value value_integer(int64_t integer) {
  return (Value){.kind = VALUE_INTEGER, .integer = integer};
}
static inline Value value_real(double real) { return (Value){.kind = VALUE_REAL, .real = real}; }
static inline Value value_string(String string) {
  return (Value){.kind = VALUE_STRING, .string = string};
}
static inline Value value_undefined(String name) {
  return (Value){.kind = VALUE_UNDEFINED, .string = name};
}
Value value_sequence(Render *, ValueKind, Sequence);
Value value_mapping(Render *, ValueKind);

static inline bool value_is_whole(Value value) {
  return value.kind == VALUE_BOOLEAN || value.kind == VALUE_INTEGER;
}
static inline bool value_is_number(Value value) {
  return value_is_whole(value) || value.kind == VALUE_REAL;
}
static inline bool value_has_items(Value value) {
  return value.kind >= VALUE_LIST && value.kind <= VALUE_GENERATOR;
}
// Of an optional argument.
static inline bool value_is_given(Value value) {
  return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}
static inline double value_as_real(Value number) {
  return number.kind == VALUE_REAL ? number.real : (double)number.integer;
}

static inline Value sequence_at(const Sequence *sequence, size_t index) {
  if (sequence->items) return sequence->items[index];
  return value_integer(sequence->first + (int64_t)index * sequence->stride);
}
void sequence_add(Render *, Sequence *, Value);
// Stable. Orders `items` by the matching `keys`.
Sequence sequence_sorted(Render *, Sequence items, Sequence keys, bool reverse);

Value *mapping_find(Render *, const Mapping *, Value key);  // NULL if there is none
void mapping_set(Render *, Mapping *, Value key, Value);
Sequence mapping_pairs(Render *, const Mapping *);

const char *value_kind_name(Value);  // with its article
// Fails with "`wanted` is needed here, not ...", or with the name of what is undefined.
_Noreturn void value_mismatch(Render *, Value found, const char *wanted);
String value_need_string(Render *, Value);
int64_t value_need_integer(Render *, Value);
int64_t value_integer_or(Render *, Value optional, int64_t otherwise);

bool value_is_true(Value);
bool value_equals(Render *, Value, Value);
int value_compare(Render *, Value, Value);
bool value_contains(Render *, Value whole, Value part);
size_t value_length(Render *, Value);
// What a loop over the value sees.
Sequence value_items(Render *, Value);
