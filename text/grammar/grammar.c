#include "text/grammar/grammar.h"

#include "base/list.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

void grammar_begin(Grammar *g) {
  *g = (Grammar){0};
  for (GrammarNode node = {NODE_NOTHING, 0, NOTHING, -1}; node.kind <= NODE_RETURN; node.kind++)
    g->failed |= !LIST_APPEND(g->nodes, g->count, &node, &g->error);
}

void grammar_free(Grammar *g) {
  for (int i = 0; i < g->lengths_count; i++) {
    free(g->lengths[i].shortest);
    free(g->lengths[i].possible);
  }
  free(g->lengths);
  free(g->nodes);
  interner_free(&g->sets);
}

int32_t grammar_fail(Grammar *g, const char *format, ...) {
  if (g->failed) return NOTHING;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(g->error.message, sizeof g->error.message, format, arguments);
  va_end(arguments);
  g->error.fault = FAULT_USAGE;
  g->failed = true;
  return NOTHING;
}

bool grammar_has_memory(Grammar *g, bool ok) {
  if (!ok && !g->failed) g->failed = !FAIL_MEMORY(&g->error);
  return ok;
}

bool grammar_spend(Grammar *g, int64_t work) {
  if ((g->work += work) > MAX_GRAMMAR_WORK)
    grammar_fail(g, "it is too large: compiling it takes more than %d steps", MAX_GRAMMAR_WORK);
  return !g->failed;
}

static int32_t append(Grammar *g, GrammarNode node) {
  if (g->count == MAX_GRAMMAR_NODES)
    grammar_fail(g, "it is too large: its automaton has more than %d nodes", MAX_GRAMMAR_NODES);
  if (!g->failed) g->failed = !LIST_APPEND(g->nodes, g->count, &node, &g->error);
  return g->failed ? NOTHING : g->count - 1;
}

int32_t grammar_add(Grammar *g, GrammarNodeKind kind, int32_t value, int32_t next) {
  return next == NOTHING ? NOTHING : append(g, (GrammarNode){kind, value, next, -1});
}

int32_t grammar_either(Grammar *g, int32_t one, int32_t other) {
  if (one == NOTHING || one == other) return other;
  return other == NOTHING ? one : grammar_add(g, NODE_EITHER, one, other);
}

int32_t grammar_reserve(Grammar *g) {
  return append(g, (GrammarNode){NODE_EITHER, NOTHING, NOTHING, -1});
}

int32_t grammar_fill(Grammar *g, int32_t reserved, int32_t one, int32_t other) {
  if (!g->failed) g->nodes[reserved] = (GrammarNode){NODE_EITHER, one, other, -1};
  return reserved;
}

int32_t grammar_literal(Grammar *g, Slice text, int32_t next) {
  for (size_t at = text.length; at-- > 0;)
    next = grammar_add(g, NODE_BYTE, (uint8_t)text.bytes[at], next);
  return next;
}

static size_t common_length(Slice a, Slice b) {
  size_t length = 0;
  while (length < MIN(a.length, b.length) && a.bytes[length] == b.bytes[length]) length++;
  return length;
}

static int compare_texts(const void *left, const void *right) {
  const Slice *a = left, *b = right;
  int order = memcmp(a->bytes, b->bytes, MIN(a->length, b->length));
  return order ? order : (a->length > b->length) - (a->length < b->length);
}

// Sorted texts that agree before `at`. They share nodes for as long as they agree, so that a long
// list costs a state little. Each level is a byte longer, so the limit on bytes bounds the depth.
static int32_t add_sorted(Grammar *g, const Slice *texts, int count, size_t at, int32_t next) {
  int32_t all = NOTHING;
  for (int first = 0, end; first < count && grammar_spend(g, 1); first = end) {
    Slice text = texts[first];
    end = first + 1;
    if (text.length == at) {
      all = all == next ? all : grammar_either(g, all, next);
      continue;
    }
    while (end < count && texts[end].bytes[at] == text.bytes[at]) end++;
    size_t shared = common_length(text, texts[end - 1]);
    int32_t rest = add_sorted(g, texts + first, end - first, shared, next);
    all = grammar_either(g, all, grammar_literal(g, (Slice){text.bytes + at, shared - at}, rest));
  }
  return all;
}

int32_t grammar_literals(Grammar *g, Slice *texts, int count, int32_t next) {
  if (count) qsort(texts, (size_t)count, sizeof *texts, compare_texts);
  return add_sorted(g, texts, count, 0, next);
}

static bool reads_character(const GrammarNode *node) {
  return node->kind == NODE_CHARACTER || node->kind == NODE_JSON_CHARACTER;
}

// For each of the nodes from `first`, those of them that lead to it. Edge 2n is node n's `next`,
// and edge 2n + 1 its `value`. All numbers here count from `first`.
typedef struct {
  const GrammarNode *nodes;
  int32_t *heads, *links;  // a list of edges for each node, closed by -1
  int32_t *queue;          // room for every node
} Sources;

#define FOR_SOURCES(edge, sources, node) \
  for (int32_t(edge) = (sources)->heads[node]; (edge) >= 0; (edge) = (sources)->links[edge])

static bool list_sources(Grammar *g, int32_t first, Sources *s) {
  size_t count = (size_t)(g->count - first);
  int32_t *words = malloc(4 * count * sizeof *words);
  if (!words) return grammar_has_memory(g, false);
  *s = (Sources){g->nodes + first, words, words + count, words + 3 * count};
  memset(words, 0xFF, 3 * count * sizeof *words);
  for (int32_t edge = 0; edge < 2 * (int32_t)count; edge++) {
    GrammarNode node = s->nodes[edge / 2];
    int32_t to = (edge % 2 ? node.value : node.next) - first;
    if (to < 0 || (edge % 2 && node.kind != NODE_EITHER && node.kind != NODE_CALL)) continue;
    s->links[edge] = s->heads[to];
    s->heads[to] = edge;
  }
  return true;
}

// Breadth first from the end: all that reach a node without a character, and then the characters.
static void find_shortest(const Sources *s, Lengths *l) {
  for (int i = 1; i < l->count; i++) l->shortest[i] = UNLIMITED;
  s->queue[0] = 0;
  for (int level = 0, count = 1, end; level < count; level = end) {
    for (int characters = 0; characters < 2; characters++) {
      end = count;
      for (int at = level; at < (characters ? end : count); at++) {
        FOR_SOURCES(edge, s, s->queue[at]) {
          int32_t from = edge / 2;
          if (l->shortest[from] != UNLIMITED || reads_character(s->nodes + from) != characters)
            continue;
          l->shortest[from] = l->shortest[s->queue[at]] + characters;
          s->queue[count++] = from;
        }
      }
    }
  }
}

static void find_possible(const Sources *s, Lengths *l, int32_t counted) {
  uint8_t *possible = l->possible + (size_t)counted * (size_t)l->count;
  int count = 0;
  for (int32_t i = 0; i < l->count; i++) {
    possible[i] = reads_character(s->nodes + i) && lengths_allow(l, s->nodes[i].next, counted + 1);
    if (possible[i]) s->queue[count++] = i;
  }
  while (count) {
    int32_t node = s->queue[--count];
    FOR_SOURCES(edge, s, node) {
      if (possible[edge / 2] || reads_character(s->nodes + edge / 2)) continue;
      possible[edge / 2] = 1;
      s->queue[count++] = edge / 2;
    }
  }
}

bool lengths_allow(const Lengths *l, int32_t node, int32_t counted) {
  if (node < l->first) return false;
  if (counted < l->least) return l->possible[(int64_t)counted * l->count + node - l->first];
  int32_t shortest = l->shortest[node - l->first];
  return shortest != UNLIMITED && shortest <= l->most - counted;
}

int32_t grammar_bound_length(Grammar *g, int32_t entry, int32_t end, int32_t most) {
  if (g->failed || entry == NOTHING) return NOTHING;
  Lengths l = {g->nodes[end].value, most, end, g->count - end};
  Sources sources;
  if (!grammar_spend(g, ((int64_t)l.least + 1) * l.count) || !list_sources(g, end, &sources))
    return NOTHING;
  l.shortest = calloc((size_t)l.count, sizeof *l.shortest);
  l.possible = malloc((size_t)l.least * (size_t)l.count + 1);
  if (l.shortest && l.possible && LIST_APPEND(g->lengths, g->lengths_count, &l, &g->error)) {
    find_shortest(&sources, &l);
    for (int32_t counted = l.least; counted-- > 0;) find_possible(&sources, &l, counted);
    for (int32_t node = end; node < g->count; node++) g->nodes[node].lengths = g->lengths_count - 1;
    entry = lengths_allow(&l, entry, 0) ? entry : NOTHING;
  } else {
    free(l.shortest);
    free(l.possible);
    grammar_has_memory(g, false);
  }
  free(sources.heads);
  return g->failed ? NOTHING : entry;
}

// A call needs both its rule and what follows to reach an end; any other node needs one way.
static void find_live(const Grammar *g, const Sources *s, uint8_t *live) {
  int count = 0;
  live[s->queue[count++] = RETURN] = 1;
  while (count) {
    int32_t reached = s->queue[--count];
    FOR_SOURCES(edge, s, reached) {
      GrammarNode node = g->nodes[edge / 2];
      if (live[edge / 2] || (node.kind == NODE_CALL && !(live[node.value] && live[node.next])))
        continue;
      live[s->queue[count++] = edge / 2] = 1;
    }
  }
}

bool grammar_end(Grammar *g, int32_t start, Error *error) {
  Sources sources;
  uint8_t *live = g->failed ? NULL : calloc((size_t)g->count, 1);
  if (grammar_has_memory(g, live) && live && list_sources(g, 0, &sources)) {
    find_live(g, &sources, live);
    for (int32_t node = 0; node < g->count; node++)
      if (!live[node]) g->nodes[node].kind = NODE_NOTHING;
    g->start = live[start] ? start : NOTHING;
    free(sources.heads);
  }
  free(live);
  if (g->failed) *error = g->error;
  return !g->failed;
}
