// Mutations for inputs that are a line and then a JSON document. Changed bytes mostly end in
// Jansson's syntax errors; these change values, types and members, and keep the document whole.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

// A member of an object, or with a NULL key an element of an array.
typedef struct {
  json_t *parent, *value;
  const char *key;
  size_t index;
} Place;

static size_t below(size_t limit, unsigned *seed) { return (size_t)rand_r(seed) % limit; }

static size_t child_count(const json_t *node) {
  return json_object_size(node) + json_array_size(node);
}

// Walks down at random, so that a vocabulary's many entries do not crowd out the settings.
static Place choose_place(json_t *parent, unsigned *seed) {
  for (;;) {
    Place place = {.parent = parent, .index = below(child_count(parent), seed)};
    place.value = json_array_get(parent, place.index);
    if (!place.value) {
      void *member = json_object_iter(parent);
      for (size_t i = 0; i < place.index; i++) member = json_object_iter_next(parent, member);
      place.key = json_object_iter_key(member);
      place.value = json_object_iter_value(member);
    }
    if (!child_count(place.value) || below(5, seed) == 0) return place;
    parent = place.value;
  }
}

// NULL if the change spoils the UTF-8.
static json_t *changed_string(const char *text) {
  char bytes[256];
  size_t size = strnlen(text, sizeof bytes - 1);
  memcpy(bytes, text, size + 1);
  return json_stringn(bytes, LLVMFuzzerMutate((uint8_t *)bytes, size + !size, sizeof bytes));
}

static json_t *changed_value(json_t *root, const json_t *old, unsigned *seed) {
  static const char *const ODD[] = {
      "null", "true",  "false", "0",     "-1",         "1",          "3",
      "0.5",  "1e300", "\"\"",  "65536", "2147483647", "4294967296", "-9223372036854775807",
      "[]",   "{}",    "[[]]",  "[0,1]", "[null]",     "\" \"",      "9223372036854775807"};
  size_t kind = below(4, seed);
  if (kind == 0) return json_deep_copy(choose_place(root, seed).value);
  if (kind > 1 && json_is_string(old)) return changed_string(json_string_value(old));
  if (kind > 1 && json_is_integer(old))
    return json_integer(json_integer_value(old) ^ (json_int_t)1 << below(kind == 2 ? 4 : 33, seed));
  return json_loads(ODD[below(sizeof ODD / sizeof *ODD, seed)], JSON_DECODE_ANY, NULL);
}

static size_t line_size(const uint8_t *data, size_t size) {
  const uint8_t *end = memchr(data, '\n', size);
  return end ? (size_t)(end + 1 - data) : size;
}

// NULL unless it is an object or an array with something in it.
static json_t *read_document(const uint8_t *data, size_t size) {
  size_t line = line_size(data, size);
  json_t *root = json_loadb((const char *)data + line, size - line, 0, NULL);
  if (child_count(root)) return root;
  json_decref(root);
  return NULL;
}

// Frees the document. Returns the input's new size, or 0 with `out` as it was.
static size_t write_document(json_t *root, uint8_t *out, size_t line, size_t room) {
  size_t size = json_dumpb(root, NULL, 0, JSON_COMPACT);
  bool fits = size && line + size <= room;
  if (fits) json_dumpb(root, (char *)out + line, size, JSON_COMPACT);
  json_decref(root);
  return fits ? line + size : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  json_t *root = below(8, &seed) ? read_document(data, size) : NULL;
  if (!root) return LLVMFuzzerMutate(data, size, room);
  Place place = choose_place(root, &seed);
  bool removes = below(6, &seed) == 0;
  if (removes && place.key)
    json_object_del(place.parent, place.key);
  else if (removes)
    json_array_remove(place.parent, place.index);
  else if (place.key)
    json_object_set_new(place.parent, place.key, changed_value(root, place.value, &seed));
  else
    json_array_set_new(place.parent, place.index, changed_value(root, place.value, &seed));
  return write_document(root, data, line_size(data, size), room);
}

// Grafts a part of the second document on to the first, which brings in keys that it lacks.
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed) {
  size_t line = line_size(data, size);
  json_t *root = line < room ? read_document(data, size) : NULL;
  json_t *donor = root ? read_document(other, other_size) : NULL;
  if (!donor) {
    json_decref(root);
    return 0;
  }
  Place from = choose_place(donor, &seed), to = choose_place(root, &seed);
  if (to.key)
    json_object_set(to.parent, from.key ? from.key : to.key, from.value);
  else
    json_array_insert(to.parent, to.index, from.value);
  json_decref(donor);
  memcpy(out, data, line);
  return write_document(root, out, line, room);
}
