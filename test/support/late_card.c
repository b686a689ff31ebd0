#include "test/support/late_card.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { CALL_PUT, CALL_GET, CALL_COPY, CALL_RUN } CallKind;

typedef struct {
  CallKind kind;
  void *to, *from;  // a put owns `from`
  size_t bytes, stride, rows;
  Plan *plan;
  Extent extent;
} Call;

enum { MOST_ASIDE = 64 };

static struct {
  BackendCalls real, calls;
  bool late;
  Call *queue, aside[MOST_ASIDE];
  size_t count, done, room;
  uint64_t before;  // calls that are no longer in the queue
  int aside_count;
} card;

static void insist(bool condition, const char *complaint) {
  if (condition) return;
  (void)fprintf(stderr, "the imitated card: %s\n", complaint);
  abort();
}

static bool perform(Backend *backend, const Call *call, Error *error) {
  if (call->kind == CALL_RUN) return card.real.run(backend, call->plan, call->extent, error);
  bool ok =
      card.real.copy(backend, call->to, call->stride, call->from, call->bytes, call->rows, error);
  if (call->kind == CALL_PUT) free(call->from);
  return ok;
}

static bool wait_for(Backend *backend, uint64_t mark, Error *error) {
  bool ok = true;
  while (card.before + card.done < mark) {
    size_t end = card.done + 1;
    while (card.queue[card.done].kind == CALL_PUT && card.before + end < mark &&
           card.queue[end].kind == CALL_PUT)
      end++;
    for (size_t i = end; i-- > card.done;) ok &= perform(backend, &card.queue[i], error);
    card.done = end;
  }
  if (card.done == card.count) {
    card.before += card.done;
    card.count = card.done = 0;
  }
  return ok;
}

static bool mark(Backend *backend, uint64_t *made, Error *error) {
  (void)backend, (void)error;
  *made = card.before + card.count;
  return true;
}

static bool enqueue(Backend *backend, Call call, Error *error) {
  if (!card.late) return perform(backend, &call, error);
  if (card.count == card.room) {
    card.room = 2 * card.room + 256;
    Call *queue = realloc(card.queue, card.room * sizeof *queue);
    insist(queue != NULL, "out of memory");
    card.queue = queue;
  }
  card.queue[card.count++] = call;
  return true;
}

static bool put(Backend *backend, void *to, const void *from, size_t bytes, Error *error) {
  void *kept = malloc(bytes + 1);
  insist(kept != NULL, "out of memory");
  return enqueue(backend, (Call){CALL_PUT, to, memcpy(kept, from, bytes), bytes, .rows = 1}, error);
}

static bool get(Backend *backend, void *to, const void *from, size_t bytes, Error *error) {
  return enqueue(backend, (Call){CALL_GET, to, (void *)from, bytes, .rows = 1}, error);
}

static bool copy(Backend *backend, void *to, size_t stride, const void *from, size_t bytes,
                 size_t rows, Error *error) {
  return enqueue(backend, (Call){CALL_COPY, to, (void *)from, bytes, stride, .rows = rows}, error);
}

static bool run(Backend *backend, Plan *plan, Extent extent, Error *error) {
  return enqueue(backend, (Call){CALL_RUN, .plan = plan, .extent = extent}, error);
}

static bool run_aside(Backend *backend, Plan *plan, Extent extent, Error *error) {
  (void)backend, (void)error;
  insist(card.aside_count < MOST_ASIDE, "too many runs aside");
  card.aside[card.aside_count++] = (Call){CALL_RUN, .plan = plan, .extent = extent};
  return true;
}

static bool rejoin(Backend *backend, Error *error) {
  bool ok = true;
  for (int i = 0; i < card.aside_count; i++) ok &= enqueue(backend, card.aside[i], error);
  card.aside_count = 0;
  return ok;
}

// A back end sees to waiting puts by itself.
static void before_release(Backend *backend) {
  bool busy = card.aside_count > 0;
  for (size_t i = card.done; i < card.count; i++) busy |= card.queue[i].kind != CALL_PUT;
  insist(!busy, "memory is freed before the work that is queued has been waited for");
  Error ignored;
  wait_for(backend, card.before + card.count, &ignored);
}

static void release(Backend *backend, void *memory) {
  before_release(backend);
  card.real.release(backend, memory);
}

static void release_plan(Backend *backend, Plan *plan) {
  before_release(backend);
  card.real.release_plan(backend, plan);
}

static int round_coarsely(int count) { return count <= 2 ? count : (count + 3) / 4 * 4; }

void imitate_card(Backend *backend, bool late) {
  card.late = late;
  card.calls = card.real = *backend->calls;
  card.calls.release = card.calls.release_shared = release;
  card.calls.release_plan = release_plan;
  card.calls.put = put;
  card.calls.get = get;
  card.calls.copy = copy;
  card.calls.round_count = round_coarsely;
  card.calls.run = run;
  card.calls.mark = mark;
  card.calls.wait = wait_for;
  card.calls.run_aside = run_aside;
  card.calls.rejoin = rejoin;
  backend->calls = &card.calls;
  backend->run_ahead = 2;
}

void forget_card(void) {
  for (size_t i = card.done; i < card.count; i++)
    if (card.queue[i].kind == CALL_PUT) free(card.queue[i].from);
  free(card.queue);
  memset(&card, 0, sizeof card);
}
