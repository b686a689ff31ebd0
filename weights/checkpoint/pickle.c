#include "weights/checkpoint/pickle.h"

#include <stdlib.h>
#include <string.h>

// A tensor takes about 35 instructions, and an instruction makes at most one value.
enum { MAX_INSTRUCTIONS = 1 << 20 };

typedef struct {
  PickleHeap *heap;
  Cursor *cursor;
  PickleValue stack, memo;  // used as lists; on the stack, NULL is a mark
  Error *error;
} Machine;

static bool damaged(const Machine *m) {
  return FAIL(m->error, "the pickle is damaged or cut off near byte %zu", m->cursor->at);
}

static bool append(Machine *m, PickleValue *list, PickleValue *item) {
  if (list->count == list->capacity) {
    size_t capacity = list->capacity ? 2 * list->capacity : 4;
    PickleValue **items = (PickleValue **)realloc((void *)list->items, capacity * sizeof(void *));
    if (!items) return FAIL_MEMORY(m->error);
    list->items = items;
    list->capacity = capacity;
  }
  list->items[list->count++] = item;
  return true;
}

static PickleValue *create(Machine *m, PickleValue fields) {
  PickleValue *value = malloc(sizeof *value);
  if (!value) {
    (void)FAIL_MEMORY(m->error);
    return NULL;
  }
  *value = fields;
  value->older = m->heap->newest;
  m->heap->newest = value;
  return value;
}

static bool push(Machine *m, PickleValue fields) {
  PickleValue *value = create(m, fields);
  return value && append(m, &m->stack, value);
}

static PickleValue *top(const Machine *m) {
  return m->stack.count ? m->stack.items[m->stack.count - 1] : NULL;
}

static PickleValue *pop(Machine *m) {
  PickleValue *value = top(m);
  if (value) m->stack.count--;
  return value;
}

enum { TO_MARK = -1 };

// Moves the top `count` values of the stack, or those above the last mark, to the end of `list`.
// With `list` NULL they go to the value that lies beneath them.
static bool move_items(Machine *m, int count, PickleValue *list) {
  size_t end = m->stack.count, first = end;
  while (first > 0 && m->stack.items[first - 1] && (count == TO_MARK || (int)(end - first) < count))
    first--;
  if (count == TO_MARK ? first == 0 : (int)(end - first) < count) return damaged(m);
  m->stack.count = count == TO_MARK ? first - 1 : first;
  if (!list) list = top(m);
  if (!list) return damaged(m);
  for (size_t i = first; i < end; i++)
    if (!append(m, list, m->stack.items[i])) return false;
  return true;
}

static bool push_sequence(Machine *m, int count) {
  PickleValue *list = create(m, (PickleValue){.kind = PICKLE_SEQUENCE});
  return list && move_items(m, count, list) && append(m, &m->stack, list);
}

static bool push_integer(Machine *m, int64_t integer) {
  return push(m, (PickleValue){.kind = PICKLE_INTEGER, .integer = integer});
}

static bool push_other(Machine *m, uint64_t bytes) {
  cursor_take(m->cursor, bytes);
  return push(m, (PickleValue){.kind = PICKLE_OTHER});
}

static bool push_signed(Machine *m, uint64_t width) {
  if (width > 8) return push_other(m, width);
  uint64_t sign = width ? UINT64_C(1) << (8 * width - 1) : 0;
  return push_integer(m, (int64_t)((cursor_number(m->cursor, (int)width) ^ sign) - sign));
}

static bool push_text(Machine *m, int length_width) {
  uint64_t length = cursor_number(m->cursor, length_width);
  return push(m,
              (PickleValue){.kind = PICKLE_TEXT, .text = {cursor_take(m->cursor, length), length}});
}

static PickleText read_line(Cursor *cursor) {
  PickleText line = {cursor->data + cursor->at, 0};
  while (cursor_number(cursor, 1) != '\n' && !cursor->overrun) line.length++;
  return line;
}

static bool push_name_from_lines(Machine *m) {
  PickleText module = read_line(m->cursor), name = read_line(m->cursor);
  return push(m, (PickleValue){.kind = PICKLE_NAME, .text = name, .module = module});
}

static bool push_name_from_stack(Machine *m) {
  const PickleValue *name = pop(m), *module = pop(m);
  if (!name || !module || name->kind != PICKLE_TEXT || module->kind != PICKLE_TEXT)
    return damaged(m);
  return push(m, (PickleValue){.kind = PICKLE_NAME, .text = name->text, .module = module->text});
}

static bool push_call(Machine *m) {
  PickleValue *argument = pop(m), *function = pop(m);
  if (!argument || !function || function->kind != PICKLE_NAME) return damaged(m);
  return push(m, (PickleValue){.kind = PICKLE_CALL, .function = function, .argument = argument});
}

static bool push_persistent(Machine *m) {
  PickleValue *id = pop(m);
  return id ? push(m, (PickleValue){.kind = PICKLE_PERSISTENT, .argument = id}) : damaged(m);
}

static bool remember(Machine *m, uint64_t index) {
  if (!top(m) || index > MAX_INSTRUCTIONS) return damaged(m);
  while (m->memo.count <= index)
    if (!append(m, &m->memo, NULL)) return false;
  m->memo.items[index] = top(m);
  return true;
}

static bool recall(Machine *m, uint64_t index) {
  if (index >= m->memo.count || !m->memo.items[index]) return damaged(m);
  return append(m, &m->stack, m->memo.items[index]);
}

// The instructions of protocols 2 to 5 that a dictionary of tensors needs, under Python's names.
static bool step(Machine *m, int code) {
  Cursor *cursor = m->cursor;
  switch (code) {
  case 0x80: cursor_take(cursor, 1); return true;   // PROTO
  case 0x95: cursor_take(cursor, 8); return true;   // FRAME
  case '(': return append(m, &m->stack, NULL);      // MARK
  case 'N': return push_other(m, 0);                // NONE
  case 'G': return push_other(m, 8);                // BINFLOAT
  case 0x88:                                        // NEWTRUE
  case 0x89: return push_integer(m, code == 0x88);  // NEWFALSE
  case 'K':                                         // BININT1
  case 'M':                                         // BININT2
    return push_integer(m, (int64_t)cursor_number(cursor, code == 'K' ? 1 : 2));
  case 'J': return push_signed(m, 4);                            // BININT
  case 0x8a: return push_signed(m, cursor_number(cursor, 1));    // LONG1
  case 'U':                                                      // SHORT_BINSTRING
  case 0x8c: return push_text(m, 1);                             // SHORT_BINUNICODE
  case 'T':                                                      // BINSTRING
  case 'X': return push_text(m, 4);                              // BINUNICODE
  case ')':                                                      // EMPTY_TUPLE
  case ']': return push_sequence(m, 0);                          // EMPTY_LIST
  case 0x85:                                                     // TUPLE1
  case 0x86:                                                     // TUPLE2
  case 0x87: return push_sequence(m, code - 0x84);               // TUPLE3
  case 't': return push_sequence(m, TO_MARK);                    // TUPLE
  case '}': return push(m, (PickleValue){.kind = PICKLE_DICT});  // EMPTY_DICT
  case 'a': return move_items(m, 1, NULL);                       // APPEND
  case 's': return move_items(m, 2, NULL);                       // SETITEM
  case 'e':                                                      // APPENDS
  case 'u': return move_items(m, TO_MARK, NULL);                 // SETITEMS
  case 'c': return push_name_from_lines(m);                      // GLOBAL
  case 0x93: return push_name_from_stack(m);                     // STACK_GLOBAL
  case 0x81:                                                     // NEWOBJ
  case 'R': return push_call(m);                                 // REDUCE
  case 'b': return pop(m) || damaged(m);                         // BUILD: attributes, not needed
  case 'Q': return push_persistent(m);                           // BINPERSID
  case 'q': return remember(m, cursor_number(cursor, 1));        // BINPUT
  case 'r': return remember(m, cursor_number(cursor, 4));        // LONG_BINPUT
  case 0x94: return remember(m, m->memo.count);                  // MEMOIZE
  case 'h': return recall(m, cursor_number(cursor, 1));          // BINGET
  case 'j': return recall(m, cursor_number(cursor, 4));          // LONG_BINGET
  default:
    return FAIL(m->error, "pickle instruction 0x%02x at byte %zu is not one that weights need",
                code, cursor->at - 1);
  }
}

static bool run(Machine *m) {
  for (int i = 0; i < MAX_INSTRUCTIONS; i++) {
    int code = (int)cursor_number(m->cursor, 1);
    if (m->cursor->overrun) return damaged(m);
    if (code == '.') return top(m) || damaged(m);  // STOP
    if (!step(m, code)) return false;
  }
  return FAIL(m->error, "the pickle has more than %d instructions", MAX_INSTRUCTIONS);
}

const PickleValue *pickle_read(PickleHeap *heap, Cursor *cursor, Error *error) {
  Machine machine = {.heap = heap, .cursor = cursor, .error = error};
  const PickleValue *result = run(&machine) ? top(&machine) : NULL;
  free((void *)machine.stack.items);
  free((void *)machine.memo.items);
  return result;
}

void pickle_free(PickleHeap *heap) {
  while (heap->newest) {
    PickleValue *value = heap->newest;
    heap->newest = value->older;
    free((void *)value->items);
    free(value);
  }
}

const PickleValue *pickle_item(const PickleValue *value, size_t index, PickleKind kind) {
  if (!value || index >= value->count || value->items[index]->kind != kind) return NULL;
  return value->items[index];
}

bool pickle_text_is(PickleText text, const char *other) {
  return text.length == strlen(other) && memcmp(text.data, other, text.length) == 0;
}
