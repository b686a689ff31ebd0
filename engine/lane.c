// A lane's queue, and a request's way through it.
#include "engine/lane.h"

#include "engine/ctc.h"

#include <stdlib.h>

enum { FIRST_USUAL_STEPS = 256 };

static void queue_insert(Queue *queue, Request *request, Request *previous, Request *next) {
  request->ticket.common_pages = 0;
  if (next) next->ticket.common_pages = 0;
  request->ticket.previous = previous;
  request->ticket.next = next;
  *(previous ? &previous->ticket.next : &queue->first) = request;
  *(next ? &next->ticket.previous : &queue->last) = request;
  queue->count++;
}

void queue_add(Queue *queue, Request *request) { queue_insert(queue, request, queue->last, NULL); }

void queue_remove(Queue *queue, Request *request) {
  Request *previous = request->ticket.previous, *next = request->ticket.next;
  *(previous ? &previous->ticket.next : &queue->first) = next;
  *(next ? &next->ticket.previous : &queue->last) = previous;
  if (next)
    next->ticket.common_pages = min_int(next->ticket.common_pages, request->ticket.common_pages);
  queue->count--;
}

Lane *lane_for(Engine *engine, LaneKey key) {
  Lane **place = &engine->lanes;
  for (; *place; place = &(*place)->next) {
    LaneKey own = (*place)->key;
    if (own.kind == key.kind && own.width == key.width && own.beam_search == key.beam_search &&
        own.drafts == key.drafts && own.pooling == key.pooling &&
        own.long_rotation == key.long_rotation)
      return *place;
  }
  Lane *lane = *place = calloc(1, sizeof *lane);
  if (!lane) return NULL;
  *lane = (Lane){.engine = engine, .key = key};
  lane->runner = lane_generates(lane)          ? &GENERATE_RUNNER
                 : key.kind == REQUEST_RESCORE ? &RESCORE_RUNNER
                 : request_is_ctc(key.kind)    ? &HEAR_RUNNER
                                               : &PASS_RUNNER;
  lane->usual_steps = lane_chunks(lane) ? FIRST_USUAL_STEPS : 0;
  return lane;
}

void lane_drop(Lane *lane) {
  arena_release(&lane->scratch);
  arena_release(&lane->now.arena);
  lane->now.state = NULL;
  lane->queue_changed = true;
}

void lane_drop_rotations(Lane *lane) {
  arena_release(&lane->rotations.arena);
  lane->rotations = (KeptRotations){0};
}

bool lane_shares_pages(const Lane *lane) {
  return lane_chunks(lane) && !lane->engine->options.no_prefix_cache;
}

void lane_add(Lane *lane, Request *request) {
  request->ticket.lane = lane;
  request->ticket.slot = -1;
  lane->has_streamed |= request->streams && lane->running + lane->waiting.count > 0;
  Request *first = lane->waiting.first;
  if (request->urgent && first) {
    request->ticket.number = first->ticket.number;
    queue_insert(&lane->waiting, request, NULL, first);
  } else {
    queue_add(&lane->waiting, request);
  }
  if (request->ticket.previous && lane_shares_pages(lane))
    request->ticket.common_pages =
        request_common_pages(lane->engine->model, request->ticket.previous, request);
  lane->queue_changed = true;
}

bool lane_suits(const Lane *lane, const Request *request) {
  return need_fits(&request->ticket.need, &lane->now.capacity.largest) &&
         request_least_pages(request) <= lane->engine->cache.pages.size.pages;
}

// Lanes do not wait for each other, except that none overtakes an older request that is starved:
// it would take what that one waits for, again and again.
bool lane_may_start(const Lane *lane) {
  const Request *request = lane->waiting.first;
  if (!request || lane->drains || !lane_suits(lane, request)) return false;
  FOR_LANES(other, lane->engine) {
    const Request *rival = other->waiting.first;
    if (other->starved && rival && rival->ticket.number < request->ticket.number) return false;
  }
  return true;
}

static void count_running(Lane *lane, int change) {
  lane->running += change;
  lane->engine->status.running += change;
  if (lane_generates(lane)) lane->engine->generating += change;
}

Request *lane_take(Lane *lane, int slot) {
  Request *request = lane->waiting.first;
  queue_remove(&lane->waiting, request);
  request->ticket.slot = slot;
  count_running(lane, 1);
  return request;
}

void lane_requeue(Lane *lane, Request *request) {
  queue_insert(&lane->waiting, request, NULL, lane->waiting.first);
  request->ticket.slot = -1;
  count_running(lane, -1);
  lane->queue_changed = true;
}

void lane_move(Lane *from, Lane *to, Request *request) {
  count_running(from, -1);
  request->ticket.common_pages = 0;
  lane_add(to, request);
}

static void end(Lane *lane, Request *request, Fault fault, const char *failure) {
  if (request->cancelled) failure = "cancelled";
  if (failure) request_fail(request, fault, failure);
  request->ticket.lane = NULL;
  queue_add(&lane->engine->ended, request);
}

void lane_return(Lane *lane, Request *request, const char *failure) {
  count_running(lane, -1);
  end(lane, request, FAULT_FAILED, failure);
}

void lane_reject(Lane *lane, Request *request, Fault fault, const char *failure) {
  queue_remove(&lane->waiting, request);
  end(lane, request, fault, failure);
}
