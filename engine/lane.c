// A lane's queue, and a request's way through it.
#include "engine/lane.h"

#include <stdlib.h>

static void queue_insert(Queue *queue, Request *request, Request *previous, Request *next) {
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
  queue->count--;
}

Lane *lane_for(Engine *engine, LaneKey key) {
  Lane **place = &engine->lanes;
  for (; *place; place = &(*place)->next) {
    LaneKey own = (*place)->key;
    if (own.kind == key.kind && own.width == key.width && own.beam_search == key.beam_search &&
        own.pooling == key.pooling)
      return *place;
  }
  Lane *lane = *place = calloc(1, sizeof *lane);
  if (!lane) return NULL;
  *lane = (Lane){.engine = engine, .key = key};
  lane->runner = lane_generates(lane) ? &GENERATE_RUNNER : &PASS_RUNNER;
  return lane;
}

void lane_drop(Lane *lane) {
  arena_release(&lane->scratch);
  arena_release(&lane->now.arena);
  lane->now.state = NULL;
  lane->queue_changed = true;
}

void lane_add(Lane *lane, Request *request) {
  request->ticket.lane = lane;
  request->ticket.slot = -1;
  Request *first = lane->waiting.first;
  if (request->urgent && first) {
    request->ticket.number = first->ticket.number;
    queue_insert(&lane->waiting, request, NULL, first);
  } else {
    queue_add(&lane->waiting, request);
  }
  lane->queue_changed = true;
}

// Lanes do not wait for each other, except that none overtakes an older request that is starved:
// it would take what that one waits for, again and again.
bool lane_may_start(const Lane *lane) {
  const Request *request = lane->waiting.first;
  if (!request || lane->drains || !need_fits(&request->ticket.need, &lane->now.capacity.largest))
    return false;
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
