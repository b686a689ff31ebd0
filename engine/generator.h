// The state of a generating lane: search_tables.c makes and moves it, admit.c starts requests, and
// generate.c steps them. The device owns the search; the host knows who sits where, and since when.
#pragma once

#include "engine/lane.h"
#include "engine/program.h"

// The host's record of a slot.
typedef struct {
  Request *request;
  Need need;
  int64_t first_step;
  int64_t last_step;  // once it is cancelled, the count of steps that may still use it; else -1
  int page_count;
  bool streams;
} Seat;

typedef struct {
  Lane *lane;
  Capacity capacity;
  Search search;
  StepTables tables;

  // In the lane's scratch.
  Plan *step;
  Batch source, prompt;
  Program memory, prefill;

  Seat *seats;
  int32_t *seat_pages;  // [slot][search.page_capacity]
  int32_t *free_slots;
  int free_slot_count;
  int32_t *running;  // lane->running slots, oldest first
  int32_t *active;   // the host's copy of tables.map.slots
  int active_count;
  int32_t *list;  // room for rules_make
  bool has_cancelled;

  int64_t queued, completed;  // steps
  uint64_t marks[MAX_MARKS];  // after each queued step
} Generator;

static inline Backend *backend_of(const Generator *g) { return g->lane->engine->backend; }

// search_tables.c
void *generator_create(Lane *, Capacity, Arena *);
void generator_compile(Generator *, Rows cache, Arena *);
// Copies the requests of a settled generator into a new one, which is nowhere smaller.
bool generator_move(const Generator *from, Generator *to, Error *);

// admit.c
// Starts as many waiting requests as there are slots and pages for.
// With `aside`, their passes run beside the next step, and they join the one after it.
bool admit_requests(Generator *, bool aside, Error *);
// Raises a slot's pages to `count`, which there must be enough free pages for.
bool grant_pages(Generator *, int slot, int count, Error *);

// hypotheses.c: gives an ended request its results. Returns the failure, if there is one.
const char *hypotheses_read(const Search *, int slot, Request *, int top_count);

// generate.c, for a lane with running requests.
int generator_lacking(const Lane *);     // pages, for the next step
int generator_bulk(const Lane *);        // the greatest need_bulk
int64_t generator_newest(const Lane *);  // ticket number
void generator_preempt(Lane *);          // that request
void generator_cancel(Lane *, int slot);
