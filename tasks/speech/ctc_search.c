#include "tasks/speech/ctc_search.h"

#include "base/list.h"

#include <math.h>
#include <stdlib.h>

enum { NONE = -1 };

typedef struct CtcNode {
  int32_t unit;
  int length, parent, child, sibling;
} CtcNode;

// A prefix of the next frame: `node`, followed by `unit` unless that is NONE.
typedef struct {
  CtcPrefix prefix;
  int32_t unit;
  double total;
} Candidate;

static double log_add(double a, double b) {
  if (a == -INFINITY || b == -INFINITY) return a > b ? a : b;
  return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

double ctc_search_logprob(const CtcSearch *s, int prefix) {
  return log_add(s->prefixes[prefix].blank, s->prefixes[prefix].unit);
}

void ctc_search_free(CtcSearch *s) {
  free(s->nodes);
  *s = (CtcSearch){s->width, s->blank_id};
}

bool ctc_search_begin(CtcSearch *s, Error *error) {
  ctc_search_free(s);
  s->prefixes[s->count++] = (CtcPrefix){0, 0, -INFINITY};
  CtcNode root = {NONE, 0, NONE, NONE, NONE};
  return LIST_APPEND(s->nodes, s->node_count, &root, error);
}

// A sequence has one node, however often it is dropped and found again.
static bool descend(CtcSearch *s, int *node, int32_t unit, Error *error) {
  int parent = *node;
  for (*node = s->nodes[parent].child; *node != NONE; *node = s->nodes[*node].sibling)
    if (s->nodes[*node].unit == unit) return true;
  CtcNode child = {unit, s->nodes[parent].length + 1, parent, NONE, s->nodes[parent].child};
  *node = s->node_count;
  if (!LIST_APPEND(s->nodes, s->node_count, &child, error)) return false;
  s->nodes[parent].child = *node;
  return true;
}

// The best so far, in order.
typedef struct {
  Candidate all[MAX_BEAMS + 1];
  int count, width;
  double least;  // that a new one must exceed
} Best;

static void offer(Best *best, Candidate candidate) {
  if (candidate.total <= best->least) return;
  int place = best->count;
  for (; place > 0 && best->all[place - 1].total < candidate.total; place--)
    best->all[place] = best->all[place - 1];
  best->all[place] = candidate;
  best->count += best->count < best->width;
  if (best->count == best->width) best->least = best->all[best->count - 1].total;
}

// Follows one prefix by each unit. A path that reaches a prefix of the beam is added to `kept`.
static void extend(const CtcSearch *s, int index, const TopToken *top, CtcPrefix *kept,
                   Best *best) {
  CtcPrefix from = s->prefixes[index];
  double total = ctc_search_logprob(s, index);
  int children[MAX_BEAMS], count = 0;
  for (int i = 0; i < s->count; i++)
    if (s->nodes[kept[i].node].parent == from.node) children[count++] = i;
  for (const TopToken *t = top; t < top + s->width; t++) {
    if (t->token == s->blank_id) {
      kept[index].blank = total + t->logprob;
      continue;
    }
    bool repeats = t->token == s->nodes[from.node].unit;
    if (repeats) kept[index].unit = log_add(kept[index].unit, from.unit + t->logprob);
    double longer = (repeats ? from.blank : total) + t->logprob;
    int child = 0;
    while (child < count && s->nodes[kept[children[child]].node].unit != t->token) child++;
    if (child < count)
      kept[children[child]].unit = log_add(kept[children[child]].unit, longer);
    else
      offer(best, (Candidate){{from.node, -INFINITY, longer}, t->token, longer});
  }
}

static bool advance(CtcSearch *s, const TopToken *top, Error *error) {
  CtcPrefix kept[MAX_BEAMS];
  Best best = {.width = s->width, .least = -INFINITY};
  for (int i = 0; i < s->count; i++)
    kept[i] = (CtcPrefix){s->prefixes[i].node, -INFINITY, -INFINITY};
  for (int i = 0; i < s->count; i++) extend(s, i, top, kept, &best);
  for (int i = 0; i < s->count; i++)
    offer(&best, (Candidate){kept[i], NONE, log_add(kept[i].blank, kept[i].unit)});
  for (s->count = 0; s->count < best.count; s->count++) {
    Candidate *c = &best.all[s->count];
    if (c->unit != NONE && !descend(s, &c->prefix.node, c->unit, error)) return false;
    s->prefixes[s->count] = c->prefix;
  }
  return true;
}

bool ctc_search_advance(CtcSearch *s, const TopToken *top, int frames, Error *error) {
  for (int i = 0; i < frames; i++, top += s->width)
    if (!advance(s, top, error)) return false;
  return true;
}

bool ctc_search_read(const CtcSearch *s, int prefix, Tokens *units, Error *error) {
  int node = s->prefixes[prefix].node, first = units->count;
  for (int i = 0; i < s->nodes[node].length; i++)
    if (!tokens_append(units, 0, error)) return false;
  for (; node; node = s->nodes[node].parent)
    units->ids[first + s->nodes[node].length - 1] = s->nodes[node].unit;
  return true;
}

int ctc_search_settled(const CtcSearch *s) {
  int common = s->prefixes[0].node;
  for (int i = 1; i < s->count; i++) {
    for (int node = s->prefixes[i].node; node != common;) {
      int *longer = s->nodes[node].length > s->nodes[common].length ? &node : &common;
      *longer = s->nodes[*longer].parent;
    }
  }
  return s->nodes[common].length;
}

static float logprob_of(const TopToken *top, int width, int32_t unit) {
  for (int i = 0; i < width; i++)
    if (top[i].token == unit) return top[i].logprob;
  return -INFINITY;
}

// State 2i + 1 is unit i, and the even ones are the blanks around the units. `steps` gets how many
// states back each one's best path came from.
static void relax(const CtcSearch *s, const TopToken *top, IdList units, double *scores,
                  uint8_t *steps) {
  for (int state = 2 * units.count; state >= 0; state--) {
    int i = state / 2, step = state > 0 && scores[state - 1] > scores[state];
    if (state % 2 && i > 0 && units.ids[i] != units.ids[i - 1] &&
        scores[state - 2] > scores[state - step])
      step = 2;
    steps[state] = (uint8_t)step;
    scores[state] =
        scores[state - step] + logprob_of(top, s->width, state % 2 ? units.ids[i] : s->blank_id);
  }
}

bool ctc_align(const CtcSearch *s, const TopToken *top, int frames, IdList units, FrameSpan *spans,
               Error *error) {
  size_t states = 2 * (size_t)units.count + 1;
  double *scores = calloc(states, sizeof *scores);
  uint8_t *steps = calloc((size_t)frames + 1, states);
  bool ok = scores && steps;
  if (ok) {
    for (size_t state = 1; state < states; state++) scores[state] = -INFINITY;
    for (size_t i = 0; i < (size_t)frames; i++)
      relax(s, top + i * s->width, units, scores, steps + i * states);
    memset(spans, 0, (size_t)units.count * sizeof *spans);
    size_t state = states - 1 - (states > 1 && scores[states - 2] > scores[states - 1]);
    for (int i = frames; i-- > 0; state -= steps[i * states + state]) {
      FrameSpan *span = &spans[state / 2];
      if (state % 2) *span = (FrameSpan){i, span->end ? span->end : i + 1};
    }
  }
  free(scores);
  free(steps);
  return ok || FAIL_MEMORY(error);
}
