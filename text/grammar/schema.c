// Each set of schemas that applies to a value becomes one rule, which arrays and objects call. So
// a schema that refers to itself is finite, and every call comes after a bracket has been read.
#include "text/grammar/schema.h"

#include "base/list.h"
#include "text/grammar/schema_scalars.h"

#include <stdlib.h>
#include <sys/param.h>

typedef struct {
  SchemaReader reader;
  Grammar *grammar;
  Interner rules;    // their parts
  int32_t *entries;  // the first node of each
  int entry_count;
} Compiler;

// The rule is only noted here, and built later.
static int32_t call(Compiler *c, const Parts *parts, int32_t next) {
  Grammar *g = c->grammar;
  if (parts->impossible || g->failed) return NOTHING;
  size_t words = (size_t)parts->count * (sizeof(SchemaPart) / sizeof(int32_t));
  int32_t rule = interner_add(&c->rules, parts->items, words);
  if (!grammar_has_memory(g, rule >= 0) || !grammar_spend(g, 4 * (int64_t)words)) return NOTHING;
  if (rule == c->entry_count) {
    int32_t entry = grammar_reserve(g);
    if (!grammar_has_memory(g, LIST_APPEND(c->entries, c->entry_count, &entry, &g->error)))
      return NOTHING;
  }
  return grammar_add(g, NODE_CALL, c->entries[rule], next);
}

// A comma or a colon may have one space after it, and there is no other white space.
static int32_t add_mark(Grammar *g, char mark, int32_t next) {
  int32_t spaced = grammar_either(g, next, grammar_add(g, NODE_BYTE, ' ', next));
  return grammar_add(g, NODE_BYTE, mark, spaced);
}

// Before draft 2020, `items` could list the first items, and `additionalItems` gave the rest.
static json_t *first_items(const json_t *schema) {
  json_t *items = json_object_get(schema, "items");
  return json_is_array(items) ? items : json_object_get(schema, "prefixItems");
}

static int32_t call_item(Compiler *c, const Parts *parts, size_t index, int32_t next) {
  Parts item = {0};
  for (int i = 0; i < parts->count; i++) {
    json_t *schema = parts->items[i].schema, *rest = json_object_get(schema, "items");
    json_t *own = json_array_get(first_items(schema), index);
    if (json_is_array(rest) && json_object_get(schema, "prefixItems"))
      return SCHEMA_REFUSE(&c->reader, schema, "beside \"prefixItems\", \"items\" is one schema");
    if (json_is_array(rest)) rest = json_object_get(schema, "additionalItems");
    parts_add(&c->reader, &item, own ? own : rest);
  }
  return call(c, &item, next);
}

// At least one item, all of one kind, up to the closing bracket.
static int32_t add_item_loop(Compiler *c, const Parts *parts, int32_t least, int32_t most,
                             int32_t close) {
  Grammar *g = c->grammar;
  int32_t after = grammar_reserve(g);
  int32_t counted = grammar_add(g, NODE_COUNT, most == UNLIMITED ? least : most, after);
  int32_t item = call_item(c, parts, SIZE_MAX, counted);
  grammar_fill(g, after, grammar_add(g, NODE_BELOW, most, add_mark(g, ',', item)),
               grammar_add(g, NODE_AT_LEAST, least, close));
  return item;
}

static int32_t add_array(Compiler *c, const Parts *parts) {
  Grammar *g = c->grammar;
  int32_t least = parts_least(parts, "minItems"), most = parts_most(parts, "maxItems"), listed = 0;
  if (least > most) return NOTHING;
  for (int i = 0; i < parts->count; i++)
    listed = MAX(listed, (int32_t)json_array_size(first_items(parts->items[i].schema)));
  listed = MIN(listed, most);
  int32_t close = grammar_add(g, NODE_BYTE, ']', RETURN);
  int32_t rest = listed == most ? NOTHING
                                : add_item_loop(c, parts, MAX(least - listed, 0),
                                                most == UNLIMITED ? most : most - listed, close);
  for (int32_t count = listed; count > 0 && !g->failed; count--) {
    int32_t after = grammar_either(g, add_mark(g, ',', rest), count >= least ? close : NOTHING);
    rest = call_item(c, parts, (size_t)count - 1, after);
  }
  return grammar_add(g, NODE_BYTE, '[', grammar_either(g, rest, least ? NOTHING : close));
}

// The colon and the value of a property; without a name, of one that no part lists.
static int32_t call_property(Compiler *c, const Parts *parts, const char *name, int32_t next) {
  Parts value = {0};
  for (int i = 0; i < parts->count; i++) {
    json_t *schema = parts->items[i].schema;
    json_t *own = name ? json_object_get(json_object_get(schema, "properties"), name) : NULL;
    parts_add(&c->reader, &value, own ? own : json_object_get(schema, "additionalProperties"));
  }
  return add_mark(c->grammar, ':', call(c, &value, next));
}

static void note_name(Compiler *c, json_t *names, Slice name, bool required) {
  if (strlen(name.bytes) != name.length) grammar_fail(c->grammar, "a name holds a NUL");
  if (grammar_spend(c->grammar, 16 + (int64_t)name.length))
    grammar_has_memory(c->grammar, !json_object_set_new(names, name.bytes, json_boolean(required)));
}

// Each name in order, with whether it is required.
static void list_names(Compiler *c, const Parts *parts, json_t *names) {
  const char *name;
  json_t *value;
  size_t index;
  for (int i = 0; i < parts->count; i++)
    json_object_foreach(json_object_get(parts->items[i].schema, "properties"), name, value)
        note_name(c, names, slice_of(name), false);
  for (int i = 0; i < parts->count; i++)
    json_array_foreach(json_object_get(parts->items[i].schema, "required"), index, value)
        note_name(c, names, (Slice){json_string_value(value), json_string_length(value)}, true);
}

// Nobody who lists properties wants a model to make up more, unless the schema says so.
static bool has_other_properties(const Parts *parts) {
  return parts_find(parts, "additionalProperties") || !parts_find(parts, "properties");
}

// The way on through an object, from one of its properties: `more` is the name of any that may come
// next, and `close` is the brace if none must.
typedef struct {
  int32_t more, close;
} Onward;

static int32_t after_property(Grammar *g, Onward onward) {
  return grammar_either(g, add_mark(g, ',', onward.more), onward.close);
}

static int32_t add_properties(Compiler *c, const Parts *parts, json_t *names, const char **order) {
  Grammar *g = c->grammar;
  Onward onward = {NOTHING, grammar_add(g, NODE_BYTE, '}', RETURN)};
  if (has_other_properties(parts)) {
    int32_t after = grammar_reserve(g), value = call_property(c, parts, NULL, after);
    onward.more = value == NOTHING ? NOTHING : scalars_other_name(g, names, value);
    grammar_fill(g, after, after_property(g, onward), NOTHING);
  }
  for (size_t i = json_object_size(names); i-- > 0 && grammar_spend(g, parts->count);) {
    int32_t value = call_property(c, parts, order[i], after_property(g, onward));
    int32_t own = scalars_name(g, slice_of(order[i]), value);
    onward = json_is_true(json_object_get(names, order[i]))
                 ? (Onward){own, NOTHING}
                 : (Onward){grammar_either(g, own, onward.more), onward.close};
  }
  return grammar_add(g, NODE_BYTE, '{', grammar_either(g, onward.more, onward.close));
}

static int32_t add_object(Compiler *c, const Parts *parts) {
  json_t *names = json_object(), *value;
  list_names(c, parts, names);
  const char **order = (const char **)calloc(json_object_size(names) + 1, sizeof *order), *name;
  int32_t first = NOTHING;
  if (grammar_has_memory(c->grammar, names && order) && order) {
    int count = 0;
    json_object_foreach(names, name, value) order[count++] = name;
    first = add_properties(c, parts, names, order);
  }
  free((void *)order);
  json_decref(names);
  return first;
}

// A schema that has `properties` but no `type` allows any string too, which its author never means.
static unsigned meant_types(const Parts *parts) {
  unsigned types = parts_types(parts), meant = 0;
  if (parts_find(parts, "type")) return types;
  if (parts_find(parts, "properties") || parts_find(parts, "required")) meant |= TYPE_OBJECT;
  if (parts_find(parts, "items") || parts_find(parts, "prefixItems")) meant |= TYPE_ARRAY;
  return meant ? meant : types;
}

static int32_t add_types(Compiler *c, const Parts *parts) {
  Grammar *g = c->grammar;
  unsigned types = meant_types(parts);
  int32_t all = types & TYPE_NULL ? grammar_literal(g, slice_of("null"), RETURN) : NOTHING;
  Slice truths[] = {slice_of("true"), slice_of("false")};
  if (types & TYPE_BOOLEAN) all = grammar_either(g, all, grammar_literals(g, truths, 2, RETURN));
  if (types & TYPE_INTEGER)
    all = grammar_either(g, all,
                         numbers_compile(g, parts_bound(parts, false), parts_bound(parts, true),
                                         !(types & TYPE_FRACTION), RETURN));
  if (types & TYPE_STRING) all = grammar_either(g, all, scalars_string(&c->reader, parts));
  if (types & TYPE_ARRAY) all = grammar_either(g, all, add_array(c, parts));
  if (types & TYPE_OBJECT) all = grammar_either(g, all, add_object(c, parts));
  return all;
}

// Each alternative of an `anyOf` is built together with all the other parts. Every level settles
// one part, so MAX_PARTS bounds the depth, even of alternatives that lead in a circle.
static int32_t add_value(Compiler *c, const Parts *parts) {
  if (parts->impossible || !grammar_spend(c->grammar, 16 + 16 * (int64_t)parts->count))
    return NOTHING;
  for (int i = 0; i < parts->count; i++) {
    json_t *choices = json_object_get(parts->items[i].schema, "anyOf");
    if (!choices || parts->items[i].chosen) continue;
    int32_t all = NOTHING;
    for (size_t j = 0; j < json_array_size(choices) && !c->grammar->failed; j++) {
      Parts chosen = *parts;
      chosen.items[i].chosen = 1;
      parts_add(&c->reader, &chosen, json_array_get(choices, j));
      all = grammar_either(c->grammar, all, add_value(c, &chosen));
    }
    return all;
  }
  bool listed = parts_find(parts, "enum") || parts_find(parts, "const");
  return listed ? scalars_listed(&c->reader, parts) : add_types(c, parts);
}

int32_t schema_compile(Grammar *g, Slice json) {
  json_error_t problem;
  json = utf8_skip_mark(json);
  json_t *root = json_loadb(json.bytes, json.length, JSON_DECODE_ANY, &problem);
  if (!root) return grammar_fail(g, "it is not JSON: %s, in line %d", problem.text, problem.line);
  Compiler c = {{g, root, json_object()}, g};
  Parts parts = {0};
  parts_add(&c.reader, &parts, root);
  if (!parts.count && json_is_object(json_object_get(root, "schema")))
    grammar_fail(g, "this only wraps a schema: give what is under \"schema\"");
  int32_t first = call(&c, &parts, RETURN);
  for (int rule = 0; rule < c.entry_count && !g->failed; rule++) {
    size_t words;
    const int32_t *kept = interner_get(&c.rules, rule, &words);
    parts = (Parts){.count = (int)(words * sizeof *kept / sizeof(SchemaPart))};
    memcpy(parts.items, kept, words * sizeof *kept);
    int32_t value = add_value(&c, &parts);
    grammar_fill(g, c.entries[rule], value, NOTHING);
  }
  interner_free(&c.rules);
  free(c.entries);
  json_decref(c.reader.unions);
  json_decref(root);
  return first;
}
