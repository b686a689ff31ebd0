// A state is the set of threads that a text leaves in the grammar.
#include "text/grammar/automaton.h"

#include "text/grammar/character_set.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

// How far into a character a thread is. `left` counts bytes or hex digits, and `code` has the bits
// of those before.
typedef enum {
  BETWEEN,
  OPENING,  // as BETWEEN; it only sets the opening state apart
  IN_UTF8,  // of 2 + `size` bytes
  IN_ANY,   // in UTF-8, where any bytes will do. Forgetting the bits saves thousands of states
  ESCAPED,  // after a backslash
  IN_HEX,   // after \u
  IN_PAIR,  // after a high surrogate, before the \u of the low one
  IN_LOW,   // among the digits of that
} Phase;

typedef struct {
  int32_t node, counter;
  int32_t call;  // that it is in, or -1
  int32_t code;
  uint8_t phase, left, size, unused;
} Thread;

typedef struct {
  int32_t next, counter, call;  // of the caller
  int32_t depth;
} CallFrame;

enum {
  THREAD_WORDS = sizeof(Thread) / sizeof(int32_t),
  FRAME_WORDS = sizeof(CallFrame) / sizeof(int32_t),
  ROW_WORK = 80,
};

static bool holds(Automaton *a, bool ok) {
  a->overwhelmed |= !ok;
  return !a->overwhelmed;
}

static bool spend(Automaton *a, int64_t work) {
  return holds(a, (a->work += work) <= MAX_AUTOMATON_WORK);
}

static void push(Automaton *a, Text *threads, Thread thread) {
  Error ignored;
  holds(a, text_add(threads, &thread, sizeof thread, &ignored));
}

static int compare_threads(const void *left, const void *right) {
  return memcmp(left, right, sizeof(Thread));
}

// The state of the threads in `moved`.
static int32_t make_state(Automaton *a) {
  Thread *threads = (Thread *)a->moved.bytes;
  size_t count = a->moved.length / sizeof *threads, kept = 0;
  if (count > 1) qsort(threads, count, sizeof *threads, compare_threads);
  for (size_t i = 0; i < count; i++)
    if (!kept || compare_threads(threads + i, threads + kept - 1)) threads[kept++] = threads[i];
  a->moved.length = 0;
  if (a->states.count == a->row_room) {
    int room = 2 * a->row_room + 64;
    StateRow **rows = (StateRow **)realloc((void *)a->rows, (size_t)room * sizeof(StateRow *));
    if (!rows) return holds(a, false), DEAD;
    memset((void *)(rows + a->row_room), 0, (size_t)(room - a->row_room) * sizeof(StateRow *));
    a->rows = rows, a->row_room = room;
  }
  int known = a->states.count;
  int32_t state = interner_add(&a->states, threads, kept * THREAD_WORDS);
  spend(a, (int64_t)count + (state == known ? 4 + 4 * (int64_t)kept : 0));
  return holds(a, state >= 0) ? state : DEAD;
}

static CallFrame frame_of(const Automaton *a, int32_t call) {
  CallFrame frame;
  memcpy(&frame, interner_get(&a->calls, call, NULL), sizeof frame);
  return frame;
}

static Thread between(int32_t node, int32_t counter, int32_t call) {
  return (Thread){node, counter, call};
}

// Puts the threads that one leads to without a byte on the list; itself, if it reads one.
static void spread(Automaton *a, Thread t, Text *list, StateRow *row) {
  GrammarNode node = a->grammar->nodes[t.node];
  Thread next = between(node.next, t.counter, t.call);
  CallFrame frame = t.call < 0 ? (CallFrame){0} : frame_of(a, t.call);
  switch (node.kind) {
  case NODE_NOTHING: return;
  case NODE_RETURN:
    row->accepts |= t.call < 0;
    if (t.call < 0) return;
    next = between(frame.next, frame.counter, frame.call);
    break;
  case NODE_EITHER: push(a, list, between(node.value, t.counter, t.call)); break;
  case NODE_CALL:
    if (frame.depth == MAX_NESTING) return;
    frame = (CallFrame){node.next, t.counter, t.call, frame.depth + 1};
    next = between(node.value, 0, interner_add(&a->calls, &frame, FRAME_WORDS));
    holds(a, next.call >= 0);
    break;
  case NODE_COUNT: next.counter += next.counter < node.value; break;
  case NODE_AT_LEAST:
  case NODE_BELOW:
    if ((t.counter < node.value) != (node.kind == NODE_BELOW)) return;
    break;
  default:
    if (node.lengths < 0 || lengths_allow(&a->grammar->lengths[node.lengths], t.node, t.counter))
      push(a, &a->ready, t);
    return;
  }
  push(a, list, next);
}

// Leaves the threads that can read a byte in `ready`.
static void find_ready(Automaton *a, int32_t state, StateRow *row) {
  size_t words;
  const int32_t *own = interner_get(&a->states, state, &words);
  Interner seen = {0};
  Text list = {0};
  Error ignored;
  a->ready.length = 0;
  holds(a, text_add(&list, own, words * sizeof *own, &ignored));
  while (list.length && spend(a, 8)) {
    Thread thread;
    memcpy(&thread, list.bytes + (list.length -= sizeof thread), sizeof thread);
    if (thread.phase == OPENING) thread.phase = BETWEEN;
    int known = seen.count;
    int32_t number = interner_add(&seen, &thread, THREAD_WORDS);
    if (holds(a, number >= 0) && number == known) spread(a, thread, &list, row);
  }
  interner_free(&seen);
  free(list.bytes);
}

static bool has_some(const Grammar *g, const Thread *t, int32_t first, int32_t last) {
  return set_covers(g, g->nodes[t->node].value, first, last) != HAS_NONE;
}

static bool end_character(const Grammar *g, Thread *t) {
  GrammarNode node = g->nodes[t->node];
  const Lengths *lengths = node.lengths < 0 ? NULL : &g->lengths[node.lengths];
  bool counts = lengths && (lengths->most != UNLIMITED || t->counter < lengths->least);
  *t = between(node.next, t->counter + counts, t->call);
  return true;
}

static bool read_character(const Grammar *g, Thread *t, int32_t character) {
  return has_some(g, t, character, character) && end_character(g, t);
}

static bool check_utf8(const Grammar *g, Thread *t) {
  static const int32_t LEAST[] = {0x80, 0x800, 0x10000};
  int32_t first = t->code << 6 * t->left, last = first + (1 << 6 * t->left) - 1;
  Coverage coverage = set_covers(g, g->nodes[t->node].value, MAX(first, LEAST[t->size]), last);
  if (coverage == HAS_NONE) return false;
  if (!t->left) return end_character(g, t);
  if (coverage == HAS_ALL && first >= LEAST[t->size]) t->phase = IN_ANY, t->code = t->size = 0;
  return true;
}

// \u is for what is not printable ASCII. Whatever the digits so far are, some must be able to
// follow.
static bool check_hex(const Grammar *g, Thread *t) {
  int32_t first = t->code << 4 * t->left, last = first + (1 << 4 * t->left) - 1;
  bool single = has_some(g, t, first, MIN(last, 0x1F)) || has_some(g, t, MAX(first, 0x7F), last);
  if (single) return t->left || end_character(g, t);
  first = MAX(first, 0xD800) - 0xD800, last = MIN(last, 0xDBFF) - 0xD800;
  if (first > last || !has_some(g, t, 0x10000 + (first << 10), 0x103FF + (last << 10)))
    return false;
  if (!t->left) t->phase = IN_PAIR, t->left = 2, t->code = first;
  return true;
}

// `code` is the high surrogate's ten bits, followed by the digits so far.
static bool check_low(const Grammar *g, Thread *t) {
  int32_t bits = t->code << 4 * t->left, base = 0x10000 + (bits >> 16 << 10) - 0xDC00;
  int32_t first = bits & 0xFFFF, last = first + (1 << 4 * t->left) - 1;
  return has_some(g, t, base + MAX(first, 0xDC00), base + MIN(last, 0xDFFF)) &&
         (t->left || end_character(g, t));
}

static bool read_escaped(const Grammar *g, Thread *t, int byte) {
  static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
  if (byte == 'u') return t->phase = IN_HEX, t->left = 4, check_hex(g, t);
  return byte_is_one_of((char)byte, LETTERS) &&
         read_character(g, t, MEANINGS[strchr(LETTERS, byte) - LETTERS]);
}

static bool read_first(const Grammar *g, Thread *t, int byte) {
  GrammarNode node = g->nodes[t->node];
  if (node.kind == NODE_BYTE) return t->node = node.next, byte == node.value;
  if (node.kind == NODE_JSON_CHARACTER && (byte < ' ' || byte == '"')) return false;
  if (node.kind == NODE_JSON_CHARACTER && byte == '\\') {
    t->phase = ESCAPED;
    return has_some(g, t, 0, 0x1F) || has_some(g, t, '"', '"') || has_some(g, t, '/', '/') ||
           has_some(g, t, '\\', '\\') || has_some(g, t, 0x7F, LAST_CHARACTER);
  }
  if (byte < 0x80) return read_character(g, t, byte);
  if (byte < 0xC0 || byte > 0xF4) return false;
  t->phase = IN_UTF8;
  t->size = byte >= 0xF0 ? 2 : byte >= 0xE0, t->left = t->size + 1;
  t->code = byte & 0x3F >> t->left;
  return check_utf8(g, t);
}

// Moves a thread over a byte, if it can be.
static bool read_byte(const Grammar *g, Thread *t, int byte) {
  switch (t->phase) {
  case BETWEEN: return read_first(g, t, byte);
  case IN_UTF8:
    t->left--, t->code = t->code << 6 | (byte & 0x3F);
    return utf8_continues((char)byte) && check_utf8(g, t);
  case IN_ANY: return utf8_continues((char)byte) && (--t->left || end_character(g, t));
  case ESCAPED: return read_escaped(g, t, byte);
  case IN_PAIR:
    if (byte != (--t->left ? '\\' : 'u')) return false;
    if (!t->left) t->phase = IN_LOW, t->left = 4;
    return true;
  default:
    if (byte > 127 || !isxdigit(byte)) return false;
    t->left--, t->code = t->code << 4 | (isdigit(byte) ? byte - '0' : tolower(byte) - 'a' + 10);
    return t->phase == IN_HEX ? check_hex(g, t) : check_low(g, t);
  }
}

static void mark_apart(bool *differs, int first, int last) {
  memset(differs + first, true, (size_t)(last - first) + 2);
}

// Marks each byte that the thread may read otherwise than the byte before it.
static void mark_differences(const Grammar *g, const Thread *t, bool differs[257]) {
  GrammarNode node = g->nodes[t->node];
  if (node.kind == NODE_BYTE) {
    mark_apart(differs, node.value, node.value);
  } else if (t->phase == IN_ANY) {
    differs[0x80] = differs[0xC0] = true;
  } else if (t->phase != BETWEEN) {
    mark_apart(differs, t->phase == IN_UTF8 ? 0x80 : 0, t->phase == IN_UTF8 ? 0xBF : 0x7F);
  } else {
    size_t words;
    const int32_t *ends = interner_get(&g->sets, node.value, &words);
    for (size_t i = 0; i < words && ends[i] < 0x80; i++) differs[ends[i] + (int)i % 2] = true;
    if (ends[words - 1] >= 0x80) mark_apart(differs, 0xC0, 0xF4);
    differs[' '] = differs[0x80] = true;
    mark_apart(differs, '"', '"');
    mark_apart(differs, '\\', '\\');
  }
}

static void fill_bytes(Automaton *a, StateRow *row) {
  const Thread *ready = (const Thread *)a->ready.bytes;
  size_t count = a->ready.length / sizeof *ready;
  bool differs[257] = {true};
  for (size_t i = 0; i < count; i++) mark_differences(a->grammar, ready + i, differs);
  for (int byte = 0, state = DEAD; byte < 256 && !a->overwhelmed; row->next[byte++] = state) {
    if (!differs[byte]) continue;
    for (size_t i = 0; i < count; i++) {
      Thread thread = ready[i];
      if (read_byte(a->grammar, &thread, byte)) push(a, &a->moved, thread);
    }
    spend(a, (int64_t)count);
    state = a->moved.length ? make_state(a) : DEAD;
  }
}

StateRow *automaton_fill_row(Automaton *a, int32_t state) {
  StateRow *row = spend(a, ROW_WORK) ? calloc(1, sizeof *row) : NULL;
  if (!row) return holds(a, false), NULL;
  row->after_plain = row->mask = -1;
  find_ready(a, state, row);
  fill_bytes(a, row);
  if (state == a->opening) row->next[' '] = a->start;
  if (a->overwhelmed) return free(row), NULL;
  a->row_count++;
  return a->rows[state] = row;
}

bool automaton_open(Automaton *a, const Grammar *grammar) {
  *a = (Automaton){grammar};
  make_state(a);  // DEAD
  push(a, &a->moved, between(grammar->start, 0, -1));
  a->start = make_state(a);
  push(a, &a->moved, (Thread){grammar->start, 0, -1, .phase = OPENING});
  a->opening = make_state(a);
  return !a->overwhelmed;
}

void automaton_free(Automaton *a) {
  for (int state = 0; state < a->row_room; state++) free(a->rows[state]);
  free((void *)a->rows);
  interner_free(&a->states);
  interner_free(&a->calls);
  free(a->ready.bytes);
  free(a->moved.bytes);
}

size_t automaton_bytes(const Automaton *a) {
  return (size_t)a->row_count * sizeof(StateRow) + (size_t)a->row_room * sizeof(StateRow *) +
         interner_bytes(&a->states) + interner_bytes(&a->calls);
}

int32_t automaton_read(Automaton *a, int32_t state, Slice text) {
  for (size_t at = 0; at < text.length && state != DEAD; at++) {
    const StateRow *row = automaton_row(a, state);
    state = row ? row->next[(uint8_t)text.bytes[at]] : DEAD;
  }
  return state;
}

bool automaton_accepts(Automaton *a, int32_t state) {
  const StateRow *row = automaton_row(a, state);
  return row && row->accepts;
}

// Whether every plain character that goes on from these bits with `left` more bytes leads from the
// state to `target`. Neighbouring bytes nearly always lead to one state, which is looked at once.
static bool all_lead_to(Automaton *a, int32_t state, int32_t code, int left, int32_t least,
                        int32_t target) {
  if (!left) return state == target;
  const StateRow *row = automaton_row(a, state);
  int32_t checked = -1, span = 1 << 6 * (left - 1);
  for (int bits = 0; row && bits < 64; bits++) {
    int32_t first = (code << 6 | bits) * span, next = row->next[0x80 + bits];
    bool exists = first >= least && first <= LAST_CHARACTER && (first < 0xD800 || first > 0xDFFF);
    if (!exists || next == checked || (left == 1 && !character_is_plain(first))) continue;
    if (!all_lead_to(a, next, code << 6 | bits, left - 1, least, target)) return false;
    if (first != 0x2000 || left != 2) checked = next;  // that block has two that are not plain
  }
  return row;
}

int32_t automaton_after_plain(Automaton *a, int32_t state) {
  static const int32_t LEAST[] = {0, 0x80, 0x800, 0x10000};
  StateRow *row = automaton_row(a, state);
  if (!row || row->after_plain >= 0) return row ? row->after_plain : DEAD;
  int32_t target = row->next['a'];
  for (int byte = ' '; target != DEAD && byte <= 0xF4; byte++) {
    int left = (int)utf8_size((char)byte) - 1;
    if (byte < 0x80 ? !character_is_plain(byte) : byte < 0xC2) continue;
    if (!all_lead_to(a, row->next[byte], byte & 0x3F >> left, left, LEAST[left], target))
      target = DEAD;
  }
  if (!a->overwhelmed) row->after_plain = target;
  return target;
}

static int32_t adopt_call(Automaton *to, const Automaton *from, int32_t call) {
  if (call < 0) return call;
  CallFrame frame = frame_of(from, call);
  frame.call = adopt_call(to, from, frame.call);
  call = interner_add(&to->calls, &frame, FRAME_WORDS);
  holds(to, call >= 0);
  return call;
}

int32_t automaton_adopt(Automaton *to, const Automaton *from, int32_t state) {
  size_t words;
  const Thread *threads = (const Thread *)interner_get(&from->states, state, &words);
  automaton_begin_work(to);
  for (size_t i = 0; i < words / THREAD_WORDS; i++) {
    Thread thread = threads[i];
    thread.call = adopt_call(to, from, thread.call);
    push(to, &to->moved, thread);
  }
  return make_state(to);
}
