#include "text/chat/jinja/value.h"

typedef struct SequenceRoom {
  size_t used, capacity;
  Value items[];
} SequenceRoom;

Value value_sequence(Render *render, ValueKind kind, Sequence sequence) {
  Value value = {.kind = kind, .sequence = RENDER_NEW(render, Sequence)};
  *value.sequence = sequence;
  return value;
}

Value value_mapping(Render *render, ValueKind kind) {
  return (Value){.kind = kind, .mapping = RENDER_NEW(render, Mapping)};
}

void sequence_add(Render *render, Sequence *sequence, Value item) {
  SequenceRoom *room = sequence->room;
  render_spend(render, 1);
  if (!room || room->used == room->capacity ||
      sequence->items + sequence->count != room->items + room->used) {
    size_t count = sequence->count, capacity = 2 * count + 2;
    render_spend(render, count);
    room = render_allocate(render, 1, sizeof *room + capacity * sizeof item);
    *room = (SequenceRoom){count, capacity};
    for (size_t i = 0; i < count; i++) room->items[i] = sequence_at(sequence, i);
    *sequence = (Sequence){.items = room->items, .count = count, .room = room};
  }
  room->items[room->used++] = item;
  sequence->count++;
}

// A merge sort, since qsort is neither stable nor safe to jump out of.
static void sort_places(Render *render, const Sequence *keys, int direction, size_t *places,
                        size_t *spare, size_t count) {
  if (count < 2) return;
  size_t half = count / 2;
  sort_places(render, keys, direction, places, spare, half);
  sort_places(render, keys, direction, places + half, spare, count - half);
  for (size_t left = 0, right = half, out = 0; out < count; out++) {
    bool from_left = right == count;
    if (left < half && right < count) {
      int order =
          value_compare(render, sequence_at(keys, places[left]), sequence_at(keys, places[right]));
      from_left = direction > 0 ? order <= 0 : order >= 0;
    }
    spare[out] = places[from_left ? left++ : right++];
  }
  memcpy(places, spare, count * sizeof *places);
}

Sequence sequence_sorted(Render *render, Sequence items, Sequence keys, bool reverse) {
  size_t *places = render_allocate(render, 2 * items.count, sizeof *places);
  for (size_t i = 0; i < items.count; i++) places[i] = i;
  sort_places(render, &keys, reverse ? -1 : 1, places, places + items.count, items.count);
  Sequence sorted = {0};
  for (size_t i = 0; i < items.count; i++)
    sequence_add(render, &sorted, sequence_at(&items, places[i]));
  return sorted;
}

Value *mapping_find(Render *render, const Mapping *mapping, Value key) {
  for (size_t i = 0; i < mapping->keys.count; i++)
    if (value_equals(render, mapping->keys.items[i], key)) return &mapping->values.items[i];
  return NULL;
}

void mapping_set(Render *render, Mapping *mapping, Value key, Value value) {
  Value *present = mapping_find(render, mapping, key);
  if (present) {
    *present = value;
    return;
  }
  sequence_add(render, &mapping->keys, key);
  sequence_add(render, &mapping->values, value);
}

Sequence mapping_pairs(Render *render, const Mapping *mapping) {
  Sequence pairs = {0};
  for (size_t i = 0; i < mapping->keys.count; i++) {
    Sequence pair = {0};
    sequence_add(render, &pair, mapping->keys.items[i]);
    sequence_add(render, &pair, mapping->values.items[i]);
    sequence_add(render, &pairs, value_sequence(render, VALUE_TUPLE, pair));
  }
  return pairs;
}

const char *value_kind_name(Value value) {
  static const char *const NAMES[] = {"a missing argument",
                                      "an undefined value",
                                      "none",
                                      "a boolean",
                                      "an integer",
                                      "a float",
                                      "a string",
                                      "a list",
                                      "a tuple",
                                      "a view",
                                      "a generator",
                                      "a mapping",
                                      "a namespace",
                                      "a loop",
                                      "a macro",
                                      "a function"};
  return NAMES[value.kind];
}

void value_mismatch(Render *render, Value found, const char *wanted) {
  if (found.kind == VALUE_UNDEFINED && found.string.length)
    render_fail(render, "'%.*s' is undefined", SHOWN(found.string));
  render_fail(render, "%s is needed here, not %s", wanted, value_kind_name(found));
}

String value_need_string(Render *render, Value value) {
  if (value.kind != VALUE_STRING) value_mismatch(render, value, "a string");
  return value.string;
}

int64_t value_need_integer(Render *render, Value value) {
  if (!value_is_whole(value)) value_mismatch(render, value, "an integer");
  return value.integer;
}

int64_t value_integer_or(Render *render, Value optional, int64_t otherwise) {
  return value_is_given(optional) ? value_need_integer(render, optional) : otherwise;
}

bool value_is_true(Value value) {
  switch (value.kind) {
  case VALUE_ABSENT:
  case VALUE_UNDEFINED:
  case VALUE_NONE: return false;
  case VALUE_BOOLEAN:
  case VALUE_INTEGER: return value.integer != 0;
  case VALUE_REAL: return value.real != 0;
  case VALUE_STRING: return value.string.length != 0;
  case VALUE_LIST:
  case VALUE_TUPLE:
  case VALUE_VIEW: return value.sequence->count != 0;
  case VALUE_MAPPING: return value.mapping->keys.count != 0;
  default: return true;
  }
}

// How many of their first items are equal.
static size_t shared_items(Render *render, const Sequence *a, const Sequence *b) {
  size_t count = 0;
  render_descend(render);
  while (count < a->count && count < b->count &&
         value_equals(render, sequence_at(a, count), sequence_at(b, count)))
    count++;
  render_ascend(render);
  return count;
}

static bool mappings_equal(Render *render, const Mapping *a, const Mapping *b) {
  bool equal = a->keys.count == b->keys.count;
  render_descend(render);
  for (size_t i = 0; equal && i < a->keys.count; i++) {
    const Value *other = mapping_find(render, b, a->keys.items[i]);
    equal = other && value_equals(render, a->values.items[i], *other);
  }
  render_ascend(render);
  return equal;
}

bool value_equals(Render *render, Value a, Value b) {
  render_spend(render, 1);
  if (value_is_whole(a) && value_is_whole(b)) return a.integer == b.integer;
  if (value_is_number(a) && value_is_number(b)) return value_as_real(a) == value_as_real(b);
  if (a.kind != b.kind) return false;
  switch (a.kind) {
  case VALUE_STRING:
    return a.string.length == b.string.length && !string_compare(render, a.string, b.string);
  case VALUE_LIST:
  case VALUE_TUPLE:
  case VALUE_VIEW:
    return a.sequence->count == b.sequence->count &&
           shared_items(render, a.sequence, b.sequence) == a.sequence->count;
  case VALUE_GENERATOR: return a.sequence == b.sequence;
  case VALUE_MAPPING: return a.mapping == b.mapping || mappings_equal(render, a.mapping, b.mapping);
  case VALUE_NAMESPACE: return a.mapping == b.mapping;
  case VALUE_LOOP: return a.loop == b.loop;
  case VALUE_MACRO: return a.macro.node == b.macro.node;
  case VALUE_FUNCTION: return a.function.builtin == b.function.builtin;
  default: return true;
  }
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_sequences(Render *render, const Sequence *a, const Sequence *b) {
  size_t shared = shared_items(render, a, b);
  if (shared == a->count || shared == b->count) return ORDER(a->count, b->count);
  render_descend(render);
  int order = value_compare(render, sequence_at(a, shared), sequence_at(b, shared));
  render_ascend(render);
  return order;
}

int value_compare(Render *render, Value a, Value b) {
  render_spend(render, 1);
  if (value_is_whole(a) && value_is_whole(b)) return ORDER(a.integer, b.integer);
  if (value_is_number(a) && value_is_number(b)) return ORDER(value_as_real(a), value_as_real(b));
  if (a.kind == b.kind && a.kind == VALUE_STRING) return string_compare(render, a.string, b.string);
  if (a.kind == b.kind && (a.kind == VALUE_LIST || a.kind == VALUE_TUPLE))
    return compare_sequences(render, a.sequence, b.sequence);
  if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
    value_mismatch(render, a.kind == VALUE_UNDEFINED ? a : b, "something to compare");
  render_fail(render, "%s and %s have no order", value_kind_name(a), value_kind_name(b));
}

bool value_contains(Render *render, Value whole, Value part) {
  if (whole.kind == VALUE_STRING)
    return string_find(render, whole.string, value_need_string(render, part), 0) != SIZE_MAX;
  Sequence items = value_items(render, whole);
  for (size_t i = 0; i < items.count; i++)
    if (value_equals(render, sequence_at(&items, i), part)) return true;
  return false;
}

size_t value_length(Render *render, Value value) {
  if (value.kind == VALUE_STRING) return string_count(render, value.string);
  if (value.kind == VALUE_GENERATOR) value_mismatch(render, value, "something with a length");
  return value_items(render, value).count;
}

static Sequence characters_of(Render *render, String string) {
  size_t count = string_count(render, string);
  render_spend(render, count);
  Value *items = render_allocate(render, count, sizeof *items);
  for (size_t i = 0, at = 0, end; i < count; i++, at = end) {
    end = at + utf8_size(string.bytes[at]);
    items[i] = value_string(string_part(string, at, end));
  }
  return (Sequence){.items = items, .count = count};
}

Sequence value_items(Render *render, Value value) {
  if (value.kind == VALUE_UNDEFINED) return (Sequence){0};
  if (value.kind == VALUE_STRING) return characters_of(render, value.string);
  if (value.kind == VALUE_MAPPING) return value.mapping->keys;
  if (!value_has_items(value)) value_mismatch(render, value, "a list, a mapping or a string");
  Sequence items = *value.sequence;
  if (value.kind == VALUE_GENERATOR) value.sequence->count = 0;
  return items;
}
