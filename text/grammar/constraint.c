#include "text/grammar/constraint.h"

#include "base/list.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"
#include "text/grammar/token_trie.h"
#include "text/grammar/tool_calls.h"

#include <pthread.h>
#include <stdlib.h>

enum { MOST_IDLE = 256 };

typedef struct Walker {
  Guide guide;
  Constraint *constraint;
  GuideOptions options;
  struct Walker *next, **link;
  int32_t states[MAX_BEAMS];
} Walker;

struct Constraint {
  Constraints *owner;
  Constraint *next;  // this and the next are under the owner's lock
  int holders;
  ConstraintKind kind;
  Text source;
  Grammar grammar;
  bool takes_space;

  pthread_mutex_t lock;
  Automaton automaton;
  Interner masks;  // many states have the same
  Walker *walkers;
};

struct Constraints {
  TokenTrie *trie;
  size_t room;
  pthread_mutex_t lock;
  Constraint *first;  // the one asked for last
};

Constraints *constraints_create(const TokenTexts *texts, size_t room, Error *error) {
  TokenTrie *trie = token_trie_create(texts, error);
  Constraints *all = trie ? malloc(sizeof *all) : NULL;
  if (all) {
    *all = (Constraints){trie, room};
    pthread_mutex_init(&all->lock, NULL);
    return all;
  }
  token_trie_free(trie);
  (void)FAIL_MEMORY(error);
  return NULL;
}

static void free_list(Constraint *c) {
  for (Constraint *next; c; c = next) {
    next = c->next;
    automaton_free(&c->automaton);
    interner_free(&c->masks);
    grammar_free(&c->grammar);
    free(c->source.bytes);
    pthread_mutex_destroy(&c->lock);
    free(c);
  }
}

void constraints_free(Constraints *all) {
  if (!all) return;
  free_list(all->first);
  token_trie_free(all->trie);
  pthread_mutex_destroy(&all->lock);
  free(all);
}

static int32_t compile_choices(Grammar *g, Slice source) {
  Slice *texts = NULL;
  int count = 0;
  for (size_t at = 0; at < source.length && !g->failed; at += strlen(source.bytes + at) + 1) {
    Slice text = slice_of(source.bytes + at);
    if (!utf8_is_valid(text)) grammar_fail(g, "one is not UTF-8");
    if (!g->failed) grammar_has_memory(g, LIST_APPEND(texts, count, &text, &g->error));
  }
  int32_t first = grammar_literals(g, texts, count, RETURN);
  free(texts);
  return first;
}

static bool compile(Constraint *c, Error *error) {
  Grammar *g = &c->grammar;
  Slice source = text_slice(&c->source);
  grammar_begin(g);
  int32_t first = c->kind == CONSTRAINT_CHOICE  ? compile_choices(g, source)
                  : c->kind == CONSTRAINT_REGEX ? regex_compile(g, source, REGEX_WHOLE, RETURN)
                                                : schema_compile(g, source);
  if (c->kind == CONSTRAINT_TAGGED_CALLS || c->kind == CONSTRAINT_BARE_CALLS)
    first = tool_calls_compile(g, first, c->kind == CONSTRAINT_BARE_CALLS);
  if (!grammar_end(g, first, error)) return false;
  if (g->start == NOTHING) return FAIL_USAGE(error, "no output can meet it");
  if (!automaton_open(&c->automaton, g)) return FAIL_MEMORY(error);
  c->takes_space = automaton_read(&c->automaton, c->automaton.start, slice_of(" ")) != DEAD;
  return !c->automaton.overwhelmed ||
         FAIL_USAGE(error, "it is too large: there are too many ways for an output to start");
}

static Constraint *create(Constraints *all, ConstraintKind kind, Slice source, Error *error) {
  Constraint *c = malloc(sizeof *c);
  if (!c) return (void)FAIL_MEMORY(error), NULL;
  *c = (Constraint){all, .kind = kind};
  pthread_mutex_init(&c->lock, NULL);
  if (text_add(&c->source, source.bytes, source.length, error) && compile(c, error)) return c;
  free_list(c);
  return NULL;
}

// Holds the one that is there, or else `fresh` if that is not NULL, and puts it first.
static Constraint *hold(Constraints *all, ConstraintKind kind, Slice source, Constraint *fresh) {
  pthread_mutex_lock(&all->lock);
  Constraint **link = &all->first;
  while (*link && !((*link)->kind == kind && slice_equals(text_slice(&(*link)->source), source)))
    link = &(*link)->next;
  Constraint *c = *link ? *link : fresh;
  if (c) {
    *link = c->next;
    c->next = all->first;
    all->first = c;
    c->holders++;
  }
  pthread_mutex_unlock(&all->lock);
  if (c != fresh) free_list(fresh);
  return c;
}

// Compiling happens outside the lock, so that a large schema holds up nobody else.
Constraint *constraint_hold(Constraints *all, ConstraintKind kind, Slice source, Error *error) {
  if (source.length > MAX_CONSTRAINT_BYTES)
    return (void)FAIL_USAGE(error, "it has more than %d bytes", MAX_CONSTRAINT_BYTES), NULL;
  Constraint *c = hold(all, kind, source, NULL);
  if (c) return c;
  c = create(all, kind, source, error);
  return c ? hold(all, kind, source, c) : NULL;
}

static size_t found_bytes(const Constraint *c) {
  return automaton_bytes(&c->automaton) + interner_bytes(&c->masks);
}

void constraint_release(Constraint *held) {
  if (!held) return;
  Constraints *all = held->owner;
  Constraint *dropped = NULL;
  size_t bytes = 0;
  pthread_mutex_lock(&all->lock);
  held->holders--;
  int idle = 0;
  for (Constraint **link = &all->first, *c; (c = *link);) {
    if (!c->holders)
      bytes += found_bytes(c) + c->source.capacity +
               (size_t)c->grammar.count * sizeof(GrammarNode) + (size_t)c->grammar.work;
    if (c->holders || (++idle <= MOST_IDLE && bytes <= 4 * all->room)) {
      link = &c->next;
    } else {
      *link = c->next;
      c->next = dropped;
      dropped = c;
    }
  }
  pthread_mutex_unlock(&all->lock);
  free_list(dropped);
}

bool constraint_may_start_with_space(const Constraint *c) { return c->takes_space; }

// Starts again with only the states that rows are in. Without memory for that, all stays.
static void forget(Constraint *c) {
  Automaton fresh;
  if (!automaton_open(&fresh, &c->grammar)) {
    automaton_free(&fresh);
    return;
  }
  for (Walker *w = c->walkers; w; w = w->next)
    for (int row = 0; row < MAX_BEAMS; row++)
      if (w->states[row] != DEAD)
        w->states[row] = automaton_adopt(&fresh, &c->automaton, w->states[row]);
  automaton_free(&c->automaton);
  interner_free(&c->masks);
  c->automaton = fresh;
}

static Automaton *enter(Walker *w) {
  Constraint *c = w->constraint;
  pthread_mutex_lock(&c->lock);
  if (found_bytes(c) > c->owner->room) forget(c);
  automaton_begin_work(&c->automaton);
  return &c->automaton;
}

static void leave(Walker *w) {
  if (w->constraint->automaton.overwhelmed)
    w->guide.failure = "the constraint leaves too many ways open at once to follow them";
  pthread_mutex_unlock(&w->constraint->lock);
}

static int32_t read_token(const Walker *w, Automaton *a, int32_t state, int32_t token) {
  return automaton_read(a, state, token_trie_text(w->constraint->owner->trie, token));
}

// False if the prefix breaks the constraint.
static bool go_to_start(Walker *w) {
  Automaton *a = enter(w);
  int32_t state = w->options.drops_space ? a->opening : a->start;
  for (int i = 0; i < w->options.prefix.count; i++)
    state = read_token(w, a, state, w->options.prefix.ids[i]);
  for (int row = 0; row < MAX_BEAMS; row++) w->states[row] = state;
  w->guide.failure = NULL;
  leave(w);
  return state != DEAD;
}

static void restart(Guide *guide) { go_to_start((Walker *)guide); }

static void follow(Guide *guide, int rows, const int32_t *parents, const int32_t *tokens) {
  Walker *w = (Walker *)guide;
  Automaton *a = enter(w);
  int32_t states[MAX_BEAMS] = {DEAD};
  for (int row = 0; row < rows; row++)
    states[row] = read_token(w, a, w->states[parents[row]], tokens[row]);
  memcpy(w->states, states, sizeof states);
  leave(w);
}

// Returns whether the output may end here.
static bool find_mask(Walker *w, int row, uint32_t *mask) {
  Automaton *a = enter(w);
  Constraint *c = w->constraint;
  size_t words = token_trie_words(c->owner->trie);
  StateRow *found = automaton_row(a, w->states[row]);
  if (found && found->mask >= 0) {
    memcpy(mask, interner_get(&c->masks, found->mask, NULL), words * sizeof *mask);
  } else if (found) {
    token_trie_find(c->owner->trie, a, w->states[row], mask);
    if (!a->overwhelmed) found->mask = interner_add(&c->masks, mask, words);
  }
  if (a->overwhelmed) memset(mask, 0, words * sizeof *mask);
  bool accepts = found && !a->overwhelmed && found->accepts;
  leave(w);
  return accepts;
}

static void allow(Guide *guide, int row, uint32_t *mask) {
  Walker *w = (Walker *)guide;
  bool accepts = find_mask(w, row, mask);
  size_t words = token_trie_words(w->constraint->owner->trie), first = 0;
  for (int i = 0; i < w->options.end_ids.count; i++) {
    size_t word = (size_t)w->options.end_ids.ids[i] / 32;
    uint32_t bit = 1U << w->options.end_ids.ids[i] % 32;
    if (word < words) mask[word] = accepts ? mask[word] | bit : mask[word] & ~bit;
  }
  while (first < words && !mask[first]) first++;
  if (first == words && !guide->failure)
    guide->failure = "the model has no token for what the constraint needs next";
}

Guide *guide_create(Constraint *c, GuideOptions options, Error *error) {
  Walker *w = malloc(sizeof *w);
  if (!w) return (void)FAIL_MEMORY(error), NULL;
  pthread_mutex_lock(&c->lock);
  *w = (Walker){{restart, follow, allow}, c, options, c->walkers, &c->walkers};
  if (c->walkers) c->walkers->link = &w->next;
  c->walkers = w;
  pthread_mutex_unlock(&c->lock);
  if (go_to_start(w)) return &w->guide;
  guide_free(&w->guide);
  (void)FAIL_USAGE(error, "no output that starts with the `target_prefix` can meet the constraint");
  return NULL;
}

void guide_free(Guide *guide) {
  Walker *w = (Walker *)guide;
  if (!w) return;
  pthread_mutex_lock(&w->constraint->lock);
  *w->link = w->next;
  if (w->next) w->next->link = w->link;
  pthread_mutex_unlock(&w->constraint->lock);
  free(w);
}
