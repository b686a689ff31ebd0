// Filters, tests, methods and functions. Each is a row of a table, and all are called alike.
#pragma once

#include "text/chat/jinja/value.h"

enum { MAX_ARGUMENTS = 32 };

// As written: first those without a name, then those with one.
typedef struct {
  const Value *values;
  const String *names;  // for each value; only those from `positional` on are set
  int count, positional;
} Arguments;

typedef struct {
  Render *render;
  Value self;          // what is filtered or tested, or whose method it is
  int variant;         // from the table's row
  const Value *given;  // for each of the row's parameters, its argument or VALUE_ABSENT
  Arguments written;
} Call;

typedef struct Builtin {
  const char *name;  // NULL ends a table
  Value (*run)(const Call *);
  const char *parameters;  // their names, with spaces between; NULL: it takes anything
  int variant;
} Builtin;

extern const Builtin TEXT_FILTERS[], SEQUENCE_FILTERS[], JINJA_TESTS[], JINJA_FUNCTIONS[],
    STRING_METHODS[], SEQUENCE_METHODS[], MAPPING_METHODS[];

// NULL if there is none.
const Builtin *builtin_find(const Builtin *table, String name);
const Builtin *builtin_filter(String name);
const Builtin *builtin_test(String name);

Value builtin_call(Render *, const Builtin *, Value self, Arguments);
// Whether a list of names with spaces between them holds this one, and where: else -1.
int builtin_place(const char *names, String name);

// For those that take anything.
Sequence arguments_by_place(Render *, Arguments);
void arguments_add_named(Render *, Arguments, Mapping *);
Arguments arguments_after(Arguments, int skipped);

// For the filter `indent`.
Sequence methods_split_lines(Render *, String, bool keep_ends);
