#include "weights/gguf/file.h"

#include "base/blocks.h"
#include "weights/checkpoint/cursor.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_KEYS = 4096, MAX_TENSORS = 1 << 16, MAX_NAME = 255, MAX_RANK = 4 };
enum { U8, I8, U16, I16, U32, I32, F32, FLAG, STRING, LIST, U64, I64, F64, VALUE_TYPES };
static const int WIDTHS[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// By ggml's numbers. Those that xfrun does not read are here so that it can name them.
static const char *const TENSOR_TYPES[] = {
    "fp32",     "fp16",     "q4_0",    "Q4_1",  "Q4_2",         "Q4_3",  "q5_0",  "q5_1",
    "q8_0",     "Q8_1",     "Q2_K",    "Q3_K",  "q4_k",         "q5_k",  "q6_k",  "Q8_K",
    "IQ2_XXS",  "IQ2_XS",   "IQ3_XXS", "IQ1_S", "IQ4_NL",       "IQ3_S", "IQ2_S", "IQ4_XS",
    "I8",       "I16",      "I32",     "I64",   "F64",          "IQ1_M", "bf16",  "Q4_0_4_4",
    "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0", [39] = "MXFP4", "NVFP4", "Q1_0"};

#define GGUF_FAIL(gguf, ...) \
  ((gguf)->metadata.failed = (gguf)->metadata.failed || !FAIL((gguf)->metadata.error, __VA_ARGS__))

static void fail_memory(Gguf *gguf) {
  gguf->metadata.failed = gguf->metadata.failed || !FAIL_MEMORY(gguf->metadata.error);
}

static bool goes_on(Gguf *gguf, const Cursor *cursor) {
  if (cursor->overrun) GGUF_FAIL(gguf, "the file is cut off or damaged inside its header");
  return !gguf->metadata.failed;
}

static Slice take_string(Cursor *cursor) {
  uint64_t length = cursor_number(cursor, 8);
  const char *bytes = cursor_take(cursor, length);
  return bytes ? (Slice){bytes, length} : slice_of("");
}

static void take_name(Gguf *gguf, Cursor *cursor, char name[MAX_NAME + 1]) {
  Slice text = take_string(cursor);
  if (text.length > MAX_NAME || memchr(text.bytes, 0, text.length) || !utf8_is_valid(text)) {
    GGUF_FAIL(gguf, "a name in the header is damaged");
    text.length = 0;
  }
  memcpy(name, text.bytes, text.length);
  name[text.length] = 0;
}

static double take_number(Cursor *cursor, uint64_t type) {
  int unused_bits = 64 - 8 * WIDTHS[type];
  union {
    uint64_t bits;
    float single;
    double real;
  } raw = {cursor_number(cursor, WIDTHS[type])};
  if (type == F32 || type == F64) return type == F32 ? raw.single : raw.real;
  bool is_signed = type == I8 || type == I16 || type == I32 || type == I64;
  return is_signed ? (double)((int64_t)(raw.bits << unused_bits) >> unused_bits) : (double)raw.bits;
}

// A list stays in the file, and its value says where.
static json_t *take_list(Gguf *gguf, Cursor *cursor, const char *key) {
  uint64_t type = cursor_number(cursor, 4), count = cursor_number(cursor, 8), at = cursor->at;
  cursor->overrun |= count > cursor->size;
  if (type >= VALUE_TYPES || type == LIST)
    GGUF_FAIL(gguf, "%s is a list of an unknown type", key);
  else
    cursor_take(cursor, count * (uint64_t)WIDTHS[type]);
  for (uint64_t i = 0; type == STRING && i < count && !cursor->overrun; i++) take_string(cursor);
  return json_pack("{sI sI sI}", "type", (json_int_t)type, "count", (json_int_t)count, "at",
                   (json_int_t)at);
}

// What JSON cannot hold becomes an empty array, which fails any reader that asks for the key.
static json_t *take_value(Gguf *gguf, Cursor *cursor, const char *key) {
  uint64_t type = cursor_number(cursor, 4);
  if (type >= VALUE_TYPES) {
    GGUF_FAIL(gguf, "%s has an unknown type", key);
    return json_null();
  }
  if (type == LIST) return take_list(gguf, cursor, key);
  if (type == STRING) {
    Slice text = take_string(cursor);
    bool sound = utf8_is_valid(text) && !memchr(text.bytes, 0, text.length);
    return sound ? json_stringn(text.bytes, text.length) : json_array();
  }
  double number = take_number(cursor, type);
  if (type == FLAG) return json_boolean(number != 0);
  return isfinite(number) ? json_real(number) : json_array();
}

static void read_keys(Gguf *gguf, Cursor *cursor, uint64_t count, json_t *metadata) {
  for (uint64_t i = 0; i < count && goes_on(gguf, cursor); i++) {
    char key[MAX_NAME + 1];
    take_name(gguf, cursor, key);
    if (goes_on(gguf, cursor) && json_object_get(metadata, key))
      GGUF_FAIL(gguf, "%s occurs twice", key);
    if (json_object_set_new(metadata, key, take_value(gguf, cursor, key)) != 0) fail_memory(gguf);
  }
}

static void set_type(Gguf *gguf, Tensor *t, uint64_t number) {
  const char *name = number < sizeof TENSOR_TYPES / sizeof *TENSOR_TYPES ? TENSOR_TYPES[number] : 0;
  if (!name) name = "unknown";
  t->type = dtype_from_name(name);
  if (block_format(name)) tensor_set_blocks(t, block_format(name));
  if (t->type == DTYPE_NONE)
    GGUF_FAIL(
        gguf,
        "tensor %s has the type %s; xfrun reads F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q5_1, Q4_K, "
        "Q5_K and Q6_K",
        t->name, name);
  else if (!tensor_is_well_formed(t))
    GGUF_FAIL(gguf, "tensor %s has rows that are not whole blocks", t->name);
}

// Returns where its data starts, from the start of all the data.
static uint64_t read_tensor(Gguf *gguf, Cursor *cursor, Tensor *t) {
  char name[MAX_NAME + 1];
  take_name(gguf, cursor, name);
  *t = (Tensor){.rows = 1, .columns = 1, .mapped = true};
  uint64_t rank = cursor_number(cursor, 4);
  bool possible = rank >= 1 && rank <= MAX_RANK;
  for (uint64_t i = 0; possible && i < rank; i++) {
    int64_t *size = i ? &t->rows : &t->columns;
    uint64_t extent = cursor_number(cursor, 8);
    possible = extent >= 1 && extent <= (uint64_t)((1 << 28) / *size);
    if (possible) *size *= (int64_t)extent;
  }
  uint64_t type = cursor_number(cursor, 4), start = cursor_number(cursor, 8);
  if (goes_on(gguf, cursor) && !possible)
    GGUF_FAIL(gguf, "tensor %s has an impossible shape", name);
  if (gguf->metadata.failed) return 0;
  t->name = model_copy_string(gguf->model, name, gguf->metadata.error);
  gguf->metadata.failed = !t->name;
  if (t->name) set_type(gguf, t, type);
  return start;
}

static void place_tensors(Gguf *gguf, Cursor file, GgufTensor *tensors, const uint64_t *starts,
                          size_t count, size_t alignment) {
  size_t first = (file.at + alignment - 1) / alignment * alignment, taken = 0;
  size_t room = first < file.size ? file.size - first : 0;
  for (size_t i = 0; i < count && !gguf->metadata.failed; i++) {
    Tensor *t = &tensors[i].tensor;
    taken += tensor_bytes(t);
    if (starts[i] > room || tensor_bytes(t) > room - starts[i])
      GGUF_FAIL(gguf, "tensor %s lies past the end of the file, which is cut off", t->name);
    else if (taken > room)
      GGUF_FAIL(gguf, "tensor %s and others overlap in the file", t->name);
    else
      t->data = file.data + first + starts[i];
  }
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const GgufTensor *)a)->tensor.name, ((const GgufTensor *)b)->tensor.name);
}

static void read_tensors(Gguf *gguf, Cursor *cursor, size_t count, size_t alignment) {
  GgufTensor *all = realloc(gguf->tensors, (gguf->count + count + 1) * sizeof *all);
  uint64_t *starts = calloc(count + 1, sizeof *starts);
  if (all) gguf->tensors = all;
  if (!all || !starts) fail_memory(gguf);
  for (size_t i = 0; all && starts && i < count && !gguf->metadata.failed; i++) {
    all[gguf->count + i].used = false;
    starts[i] = read_tensor(gguf, cursor, &all[gguf->count + i].tensor);
  }
  if (all && starts) place_tensors(gguf, *cursor, all + gguf->count, starts, count, alignment);
  free(starts);
  if (!all || gguf->metadata.failed) return;
  gguf->count += (int)count;
  qsort(all, (size_t)gguf->count, sizeof *all, compare_names);
  for (int i = 1; i < gguf->count; i++)
    if (compare_names(&all[i - 1], &all[i]) == 0)
      GGUF_FAIL(gguf, "tensor %s occurs twice", all[i].tensor.name);
}

void gguf_parse(Gguf *gguf, Bytes content) {
  Cursor cursor = {.data = (const char *)content.data, .size = content.size};
  const char *magic = cursor_take(&cursor, 4);
  uint64_t version = cursor_number(&cursor, 4);
  if (!magic || memcmp(magic, "GGUF", 4) != 0) GGUF_FAIL(gguf, "this is not a GGUF file");
  if (goes_on(gguf, &cursor) && version != 2 && version != 3)
    GGUF_FAIL(gguf, "this GGUF file is big-endian, or of a version other than 2 and 3");
  uint64_t tensors = cursor_number(&cursor, 8), keys = cursor_number(&cursor, 8);
  if (keys > MAX_KEYS || tensors > (uint64_t)(MAX_TENSORS - gguf->count))
    GGUF_FAIL(gguf, "the GGUF header lists over %d keys or %d tensors", MAX_KEYS, MAX_TENSORS);
  json_t *metadata = gguf->first.data ? json_object() : json_incref(gguf->metadata.json);
  if (!gguf->first.data) gguf->first = content;
  read_keys(gguf, &cursor, keys, metadata);
  Config own = config_enter(&gguf->metadata, metadata, "metadata");
  int alignment = config_size(&own, "general.alignment", 32);
  config_leave(&gguf->metadata, &own);
  json_decref(metadata);
  if (goes_on(gguf, &cursor)) read_tensors(gguf, &cursor, tensors, (size_t)alignment);
}

void gguf_close(Gguf *gguf) {
  config_close(&gguf->metadata);
  free(gguf->tensors);
}

GgufTensor *gguf_tensor(Gguf *gguf, const char *name) {
  GgufTensor key = {.tensor.name = name};
  return bsearch(&key, gguf->tensors, (size_t)gguf->count, sizeof key, compare_names);
}

// Makes room for the list's items, and sets the cursor at the first.
static void *open_list(Gguf *gguf, const char *key, size_t item_size, Cursor *cursor,
                       json_int_t *type, size_t *count) {
  json_t *list = config_get(&gguf->metadata, key);
  json_int_t length = 0, at = 0;
  if (!list || gguf->metadata.failed) return NULL;
  if (json_unpack(list, "{sI sI sI}", "type", type, "count", &length, "at", &at) != 0 ||
      length > 1 << 22)
    config_fail(&gguf->metadata, "%s must be a list, of at most %d items", key, 1 << 22);
  void *items = gguf->metadata.failed ? NULL : calloc((size_t)length + 1, item_size);
  if (!items) fail_memory(gguf);
  *cursor = (Cursor){(const char *)gguf->first.data, gguf->first.size, (size_t)at, false};
  *count = (size_t)length;
  return items;
}

Slice *gguf_strings(Gguf *gguf, const char *key, size_t *count) {
  Cursor cursor;
  json_int_t type = 0;
  Slice *strings = open_list(gguf, key, sizeof *strings, &cursor, &type, count);
  if (strings && type != STRING) config_fail(&gguf->metadata, "%s must list strings", key);
  for (size_t i = 0; strings && !gguf->metadata.failed && i < *count; i++) {
    strings[i] = take_string(&cursor);
    if (!utf8_is_valid(strings[i])) config_fail(&gguf->metadata, "%s[%zu] is not UTF-8", key, i);
  }
  if (!gguf->metadata.failed) return strings;
  free(strings);
  return NULL;
}

double *gguf_numbers(Gguf *gguf, const char *key, size_t count) {
  Cursor cursor;
  json_int_t type = 0;
  size_t length = 0;
  double *numbers = open_list(gguf, key, sizeof *numbers, &cursor, &type, &length);
  if (numbers && (type == STRING || length != count))
    config_fail(&gguf->metadata, "%s must list %zu numbers", key, count);
  for (size_t i = 0; numbers && !gguf->metadata.failed && i < count; i++) {
    numbers[i] = take_number(&cursor, (uint64_t)type);
    if (isnan(numbers[i])) config_fail(&gguf->metadata, "%s[%zu] is not a number", key, i);
  }
  if (!gguf->metadata.failed) return numbers;
  free(numbers);
  return NULL;
}
