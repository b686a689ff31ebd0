// The filters that work on the items of a value.
#include "text/chat/jinja/access.h"
#include "text/chat/jinja/operators.h"
#include "text/chat/jinja/print.h"

static Sequence items_of(const Call *call) {
  Sequence items = value_items(call->render, call->self);
  render_spend(call->render, items.count);
  return items;
}

// `map` and `select` take anything false for an empty list.
static Sequence items_if_any(const Call *call) {
  return value_is_true(call->self) ? items_of(call) : (Sequence){0};
}

static Value length(const Call *call) {
  return value_integer((int64_t)value_length(call->render, call->self));
}

static Value to_list(const Call *call) {
  return value_sequence(call->render, VALUE_LIST, value_items(call->render, call->self));
}

static Value first(const Call *call) {
  Sequence items = value_items(call->render, call->self);
  if (!items.count) return value_undefined(EMPTY_STRING);
  if (call->self.kind == VALUE_GENERATOR)
    *call->self.sequence = (Sequence){.items = items.items + 1, .count = items.count - 1};
  return sequence_at(&items, 0);
}

static Value last(const Call *call) {
  return access_item(call->render, to_list(call), value_integer(-1));
}

static Value reverse(const Call *call) {
  Value whole = call->self.kind == VALUE_STRING ? call->self : to_list(call);
  whole = access_slice(call->render, whole, NONE_VALUE, NONE_VALUE, value_integer(-1));
  if (whole.kind == VALUE_LIST && call->self.kind != VALUE_GENERATOR) whole.kind = VALUE_GENERATOR;
  return whole;
}

static Value join(const Call *call) {
  Render *render = call->render;
  Sequence items = items_of(call);
  String whole = EMPTY_STRING;
  String between = call->given[0].kind ? print_value(render, call->given[0]) : EMPTY_STRING;
  for (size_t i = 0; i < items.count; i++) {
    if (i) string_add(render, &whole, between);
    Value part = access_path(render, sequence_at(&items, i), call->given[1]);
    string_add(render, &whole, print_value(render, part));
  }
  return value_string(whole);
}

static Value sum(const Call *call) {
  Sequence items = items_of(call);
  Value total = call->given[1].kind ? call->given[1] : value_integer(0);
  for (size_t i = 0; i < items.count; i++)
    total = operator_apply(call->render, OPERATOR_ADD, total,
                           access_path(call->render, sequence_at(&items, i), call->given[0]));
  return total;
}

static Sequence pairs_of(const Call *call) {
  if (call->self.kind != VALUE_MAPPING) value_mismatch(call->render, call->self, "a mapping");
  return mapping_pairs(call->render, call->self.mapping);
}

static Value pairs(const Call *call) {
  return value_sequence(call->render, VALUE_GENERATOR,
                        call->self.kind == VALUE_UNDEFINED ? (Sequence){0} : pairs_of(call));
}

// What items are told apart by: themselves or an attribute, and by default not by letter case.
static Sequence keys_of(Render *render, Sequence items, Value case_sensitive, Value attribute) {
  Sequence keys = {0};
  for (size_t i = 0; i < items.count; i++) {
    Value key = access_path(render, sequence_at(&items, i), attribute);
    if (key.kind == VALUE_STRING && !value_is_true(case_sensitive))
      key.string = string_recase(render, key.string, CASE_LOWER);
    sequence_add(render, &keys, key);
  }
  return keys;
}

static Value sort(const Call *call) {
  Render *render = call->render;
  Sequence items = items_of(call), keys = keys_of(render, items, call->given[1], call->given[2]);
  // Jinja compares lists of keys, so equal keys need not be of a kind that has an order.
  Sequence lists = {0};
  for (size_t i = 0; i < keys.count; i++) {
    Sequence one = {.items = keys.items + i, .count = 1};
    sequence_add(render, &lists, value_sequence(render, VALUE_LIST, one));
  }
  return value_sequence(render, VALUE_LIST,
                        sequence_sorted(render, items, lists, value_is_true(call->given[0])));
}

static Value sort_pairs(const Call *call) {
  Render *render = call->render;
  bool by_value =
      call->given[1].kind && string_is(value_need_string(render, call->given[1]), "value");
  Sequence items = pairs_of(call);
  Sequence keys = keys_of(render, items, call->given[0], value_integer(by_value));
  return value_sequence(render, VALUE_LIST,
                        sequence_sorted(render, items, keys, value_is_true(call->given[2])));
}

static Value extreme(const Call *call) {
  Sequence items = items_of(call);
  Sequence keys = keys_of(call->render, items, call->given[0], call->given[1]);
  items = sequence_sorted(call->render, items, keys, call->variant);
  return items.count ? sequence_at(&items, 0) : value_undefined(EMPTY_STRING);
}

static Value unique(const Call *call) {
  Render *render = call->render;
  Sequence items = items_of(call), keys = keys_of(render, items, call->given[0], call->given[1]);
  Mapping seen = {0};
  for (size_t i = 0; i < keys.count; i++)
    if (!mapping_find(render, &seen, keys.items[i]))
      mapping_set(render, &seen, keys.items[i], sequence_at(&items, i));
  return value_sequence(render, VALUE_GENERATOR, seen.values);
}

// The filter or test that the first argument names.
static const Builtin *named_first(Render *render, Arguments arguments, bool test) {
  enum { COST = 8 };
  String name = value_need_string(render, arguments.values[0]);
  const Builtin *builtin = test ? builtin_test(name) : builtin_filter(name);
  if (!builtin) render_refuse(render, test ? "test" : "filter", string_slice(name));
  render_spend(render, COST);
  return builtin;
}

static Value attribute_or_default(const Call *call) {
  if (!call->given[0].kind) render_fail(call->render, "'map' needs a filter or an attribute");
  Value value = access_path(call->render, call->self, call->given[0]);
  return value.kind == VALUE_UNDEFINED && value_is_given(call->given[1]) ? call->given[1] : value;
}

static Value map(const Call *call) {
  static const Builtin BY_ATTRIBUTE = {"map", attribute_or_default, "attribute default", 0};
  Render *render = call->render;
  Arguments arguments = call->written;
  Sequence items = items_if_any(call), results = {0};
  const Builtin *filter = &BY_ATTRIBUTE;
  if (items.count && arguments.positional) {
    filter = named_first(render, arguments, false);
    arguments = arguments_after(arguments, 1);
  }
  for (size_t i = 0; i < items.count; i++)
    sequence_add(render, &results, builtin_call(render, filter, sequence_at(&items, i), arguments));
  return value_sequence(render, VALUE_GENERATOR, results);
}

enum { REJECTS = 1, BY_PART = 2 };

static Value select_items(const Call *call) {
  Render *render = call->render;
  Arguments arguments = call->written;
  Sequence items = items_if_any(call), kept = {0};
  Value path = {0};
  if (call->variant & BY_PART) {
    if (!arguments.positional) render_fail(render, "the name of an attribute is missing");
    path = arguments.values[0];
    arguments = arguments_after(arguments, 1);
  }
  const Builtin *test =
      items.count && arguments.positional ? named_first(render, arguments, true) : NULL;
  for (size_t i = 0; i < items.count; i++) {
    Value item = sequence_at(&items, i), verdict = access_path(render, item, path);
    if (test) verdict = builtin_call(render, test, verdict, arguments_after(arguments, 1));
    if (value_is_true(verdict) != (call->variant & REJECTS)) sequence_add(render, &kept, item);
  }
  return value_sequence(render, VALUE_GENERATOR, kept);
}

const Builtin SEQUENCE_FILTERS[] = {
    {"length", length, "", 0},
    {"count", length, "", 0},
    {"list", to_list, "", 0},
    {"first", first, "", 0},
    {"last", last, "", 0},
    {"reverse", reverse, "", 0},
    {"join", join, "d attribute", 0},
    {"sum", sum, "attribute start", 0},
    {"items", pairs, "", 0},
    {"sort", sort, "reverse case_sensitive attribute", 0},
    {"dictsort", sort_pairs, "case_sensitive by reverse", 0},
    {"min", extreme, "case_sensitive attribute", false},
    {"max", extreme, "case_sensitive attribute", true},
    {"unique", unique, "case_sensitive attribute", 0},
    {"map", map, NULL, 0},
    {"select", select_items, NULL, 0},
    {"reject", select_items, NULL, REJECTS},
    {"selectattr", select_items, NULL, BY_PART},
    {"rejectattr", select_items, NULL, BY_PART | REJECTS},
    {0},
};
