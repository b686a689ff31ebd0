#include "tasks/values.h"

#include "base/list.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

static void add(Values *values, xfrun_value value) {
  ValuesDraft *draft = values->draft;
  if (draft->failed) return;
  if (draft->count == draft->capacity) {
    size_t capacity = 2 * (size_t)draft->capacity + 8;
    xfrun_value *more =
        capacity < INT32_MAX ? realloc(draft->items, capacity * sizeof *more) : NULL;
    draft->failed = !more;
    if (!more) return;
    draft->items = more;
    draft->capacity = (int)capacity;
  }
  draft->items[draft->count++] = value;
}

// The tree takes the block over. NULL is a failure to allocate it.
static void *keep(Values *values, void *block) {
  Error ignored;
  if (block && LIST_APPEND(values->blocks, values->block_count, &block, &ignored)) return block;
  free(block);
  values->draft->failed = true;
  return NULL;
}

static void open_group(Values *values, const char *name, xfrun_type type) {
  ValuesDraft *draft = values->draft;
  add(values, (xfrun_value){.name = name, .type = type});
  assert(draft->depth < MAX_VALUE_DEPTH);
  draft->starts[draft->depth++] = draft->count;
}

void values_open_record(Values *values, const char *name) {
  open_group(values, name, XFRUN_RECORD);
}
void values_open_list(Values *values, const char *name) { open_group(values, name, XFRUN_LIST); }

void values_close(Values *values) {
  ValuesDraft *draft = values->draft;
  int start = draft->starts[--draft->depth];
  size_t count = (size_t)(draft->count - start);
  xfrun_value *items = draft->failed || !count ? NULL : keep(values, malloc(count * sizeof *items));
  if (!items) return;
  draft->items[start - 1].items = memcpy(items, draft->items + start, count * sizeof *items);
  draft->items[start - 1].count = count;
  draft->count = start;
}

void values_begin(Values *values, ValuesDraft *draft) {
  values_free(values);
  *draft = (ValuesDraft){0};
  values->draft = draft;
  values_open_record(values, NULL);
}

bool values_end(Values *values, Error *error) {
  ValuesDraft *draft = values->draft;
  while (draft->depth) values_close(values);
  if (!draft->failed) values->root = draft->items[0];
  free(draft->items);
  values->draft = NULL;
  return !draft->failed || FAIL_MEMORY(error);
}

void values_free(Values *values) {
  for (int i = 0; i < values->block_count; i++) free(values->blocks[i]);
  free(values->blocks);
  *values = (Values){0};
}

void values_null(Values *values, const char *name) {
  add(values, (xfrun_value){.name = name, .type = XFRUN_NULL});
}

void values_flag(Values *values, const char *name, bool flag) {
  add(values, (xfrun_value){.name = name, .type = XFRUN_FLAG, .number = flag});
}

void values_integer(Values *values, const char *name, int64_t integer) {
  add(values, (xfrun_value){.name = name, .type = XFRUN_INTEGER, .number = (double)integer});
}

void values_number(Values *values, const char *name, double number) {
  if (isfinite(number))
    add(values, (xfrun_value){.name = name, .type = XFRUN_NUMBER, .number = number});
  else
    values_null(values, name);
}

void values_text(Values *values, const char *name, Slice text) {
  Text copy = {0};
  Error ignored;
  if (!text_add(&copy, "", 0, &ignored) || !text_add_repaired(&copy, text, &ignored))
    values->draft->failed = true;
  const char *kept = keep(values, copy.bytes);
  add(values, (xfrun_value){.name = name, .type = XFRUN_TEXT, .count = copy.length, .text = kept});
}

void values_ids(Values *values, const char *name, IdList ids) {
  add(values,
      (xfrun_value){.name = name, .type = XFRUN_IDS, .count = (size_t)ids.count, .ids = ids.ids});
}

void values_floats(Values *values, const char *name, const float *floats, int count) {
  add(values,
      (xfrun_value){.name = name, .type = XFRUN_FLOATS, .count = (size_t)count, .floats = floats});
}

const xfrun_value *xfrun_get(const xfrun_value *record, const char *name) {
  for (size_t i = 0; record && record->type == XFRUN_RECORD && i < record->count; i++)
    if (!strcmp(record->items[i].name, name)) return &record->items[i];
  return NULL;
}

const char *xfrun_get_text(const xfrun_value *record, const char *name) {
  const xfrun_value *value = xfrun_get(record, name);
  return value && value->type == XFRUN_TEXT ? value->text : NULL;
}

double xfrun_get_number(const xfrun_value *record, const char *name, double absent) {
  const xfrun_value *value = xfrun_get(record, name);
  return value && value->type >= XFRUN_FLAG && value->type <= XFRUN_NUMBER ? value->number : absent;
}

xfrun_value xfrun_text(const char *name, const char *text) {
  return (xfrun_value){.name = name, .type = XFRUN_TEXT, .count = strlen(text), .text = text};
}
