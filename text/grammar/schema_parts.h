// The schemas that all apply to one value, with `$ref` and `allOf` followed, and what their
// keywords ask for together. Faults go to the grammar, with the place in the schema.
#pragma once

#include "text/grammar/numbers.h"

#include <jansson.h>

enum { MAX_PARTS = 32 };

typedef struct {
  json_t *schema;
  intptr_t chosen;  // 1 once one of its `anyOf` is among the parts. No padding: parts are hashed
} SchemaPart;

// Starts zeroed, which allows any value.
typedef struct {
  SchemaPart items[MAX_PARTS];
  int count;
  bool impossible;
} Parts;

typedef struct {
  Grammar *grammar;
  json_t *root;
  json_t *unions;    // an object, with what stands in for each `oneOf` that has been read
  json_t *own_base;  // a schema inside the root whose `$id` would change what a `$ref` means
  bool refers;
} SchemaReader;

// Checks the schema's keywords, and adds it with all that it refers to. NULL adds nothing.
void parts_add(SchemaReader *, Parts *, json_t *schema);

typedef enum {
  TYPE_NULL = 1,
  TYPE_BOOLEAN = 2,
  TYPE_INTEGER = 4,
  TYPE_FRACTION = 8,  // a number that is no integer
  TYPE_STRING = 16,
  TYPE_ARRAY = 32,
  TYPE_OBJECT = 64,
} SchemaType;

unsigned parts_types(const Parts *);
// The first part with this keyword, or NULL.
json_t *parts_find(const Parts *, const char *keyword);
// The strictest of a keyword that counts.
int32_t parts_least(const Parts *, const char *keyword);
int32_t parts_most(const Parts *, const char *keyword);
Bound parts_bound(const Parts *, bool upper);

// Adds the schema's place to the grammar's failure, if there is one.
void schema_blame(SchemaReader *, const json_t *schema);
#define SCHEMA_REFUSE(reader, schema, ...) \
  ((reader)->grammar->failed               \
       ? NOTHING                           \
       : (grammar_fail((reader)->grammar, __VA_ARGS__), schema_blame(reader, schema), NOTHING))
