#include "text/grammar/character_set.h"

#include "base/list.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utf8proc.h>

enum { MOST_RUNS = 8192 };

// Where each run of one category starts. Unicode 16 has about half as many.
static int32_t run_starts[MOST_RUNS + 1];
static int run_count;

static void find_runs(void) {
  int32_t c = 0;
  for (; c <= LAST_CHARACTER && run_count < MOST_RUNS; c++)
    if (!c || utf8proc_category(c) != utf8proc_category(c - 1)) run_starts[run_count++] = c;
  run_starts[run_count] = c;
}

void set_add(Grammar *g, CharacterSet *set, int32_t first, int32_t last) {
  CharacterRange range = {first, last};
  if (first <= last && grammar_spend(g, 4))
    grammar_has_memory(g, LIST_APPEND(set->ranges, set->count, &range, &g->error));
}

static bool is_named(const char *category, const char *names) {
  for (size_t size; (size = strcspn(names, " ")); names += size + (names[size] == ' '))
    if (size <= 2 && !strncmp(category, names, size)) return true;
  return false;
}

bool set_add_categories(Grammar *g, CharacterSet *set, const char *names) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_runs);
  bool found = false;
  for (int i = 0; i < run_count && grammar_spend(g, 1); i++) {
    if (!is_named(utf8proc_category_string(run_starts[i]), names)) continue;
    set_add(g, set, run_starts[i], run_starts[i + 1] - 1);
    found = true;
  }
  return found;
}

static int by_first(const void *left, const void *right) {
  return ((const CharacterRange *)left)->first - ((const CharacterRange *)right)->first;
}

// Adds what the other set lacks, in order and with no two ranges touching.
static void add_gaps(Grammar *g, CharacterSet *set, CharacterSet *other) {
  if (other->count) qsort(other->ranges, (size_t)other->count, sizeof *other->ranges, by_first);
  int32_t next = 0;
  for (int i = 0; i < other->count; i++) {
    set_add(g, set, next, other->ranges[i].first - 1);
    next = MAX(next, other->ranges[i].last + 1);
  }
  set_add(g, set, next, LAST_CHARACTER);
}

void set_merge(Grammar *g, CharacterSet *set, CharacterSet *other, bool inverted) {
  if (inverted) add_gaps(g, set, other);
  for (int i = 0; !inverted && i < other->count; i++)
    set_add(g, set, other->ranges[i].first, other->ranges[i].last);
  free(other->ranges);
  *other = (CharacterSet){0};
}

int32_t set_keep(Grammar *g, CharacterSet *set, bool inverted) {
  CharacterSet lacking = {0}, kept = {0};
  set_merge(g, &lacking, set, !inverted);
  set_add(g, &lacking, 0xD800, 0xDFFF);
  set_merge(g, &kept, &lacking, true);
  int32_t number = kept.count ? interner_add(&g->sets, kept.ranges, 2 * (size_t)kept.count) : -1;
  grammar_has_memory(g, number >= 0 || !kept.count);
  free(kept.ranges);
  return number;
}

int32_t set_node(Grammar *g, int32_t set, bool in_json, int32_t next) {
  return set < 0 ? NOTHING
                 : grammar_add(g, in_json ? NODE_JSON_CHARACTER : NODE_CHARACTER, set, next);
}

Coverage set_covers(const Grammar *g, int32_t set, int32_t first, int32_t last) {
  size_t words, low = 0;
  const CharacterRange *ranges = (const CharacterRange *)interner_get(&g->sets, set, &words);
  for (size_t high = words / 2; low < high;) {
    size_t middle = (low + high) / 2;
    if (ranges[middle].last < first)
      low = middle + 1;
    else
      high = middle;
  }
  if (first > last || low == words / 2 || ranges[low].first > last) return HAS_NONE;
  return ranges[low].first <= first && last <= ranges[low].last ? HAS_ALL : HAS_SOME;
}
