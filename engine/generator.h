// The state of a generating lane: search_tables.c makes and moves it, admit.c starts requests,
// holding.c gives them pages, prefill.c computes their prompts, and generate.c steps them. The
// device owns the search; the host knows who sits where, and since when.
#pragma once

#include "engine/lane.h"
#include "engine/program.h"

typedef struct {
  int known;   // ids of its sequence that the host has
  int count;   // of drafts after them, in this step
  int cached;  // positions that the draft model has computed
  Echo echo;
} SeatDrafts;

// The host's record of a slot.
typedef struct {
  Request *request;
  Need need;
  int64_t first_step;  // as if each of its tokens had taken a step, one after the other
  int64_t last_step;   // once it is cancelled, the count of steps that may still use it; else -1
  int page_count, borrowed;  // the second: those that others held when it started
  int published;             // how many of its first pages others can find
  int first_view, end_view;  // the pages that its window views
  int filled, to_fill;       // rows that go through chunks; it takes no step before all have
  bool streams;
  bool guiding;  // its guide has been started
  SeatDrafts drafts;
} Seat;

static inline bool seat_fills(const Seat *seat) { return seat->filled < seat->to_fill; }

// What a network runs before a request's first step. Either plan may be NULL.
typedef struct {
  Program memory, prefill;
} Passes;

typedef struct {
  int most, most_seats;  // drafts of one request; requests of a step that checks them
  Search selecting, advancing;
  StepTables tables;
  Plan *check;

  Search drafting;  // the rest is a draft model's
  Plan *step, *follow;
  Passes passes;
} Drafts;

typedef struct {
  Lane *lane;
  Capacity capacity;
  Search search;
  StepTables tables;

  // In the lane's scratch.
  StepPlans step;
  Batch source, prompt;
  Pasts pasts, host_pasts;  // of `prompt`, if it is a chunk
  Passes passes;
  Drafts drafts;

  Seat *seats;
  int32_t *sequences;   // with drafts: see seat_ids
  int32_t *seat_pages;  // [slot][search.page_capacity]
  uint32_t *masks;      // where the host makes search.masks
  int32_t *free_slots;
  int free_slot_count;
  int32_t *running;  // lane->running slots, oldest first
  int32_t *active;   // the host's copy of tables.map.slots
  int active_count;
  int32_t *list;  // room for rules_make
  bool has_cancelled;

  int64_t queued, completed;  // steps
  uint64_t marks[MAX_MARKS];  // after each queued step
  uint64_t chunk_mark;        // after the last chunk that no step followed
} Generator;

static inline Backend *backend_of(const Generator *g) { return g->lane->engine->backend; }

static inline bool put_items(Generator *g, const void *to, const void *from, int count, size_t size,
                             Error *error) {
  Backend *backend = backend_of(g);
  return count <= 0 || backend->calls->put(backend, (void *)to, from, (size_t)count * size, error);
}

static inline bool put_ints(Generator *g, const int32_t *to, const int32_t *from, int count,
                            Error *error) {
  return put_items(g, to, from, count, sizeof *from, error);
}

static inline int32_t *seat_pages(const Generator *g, int slot) {
  return g->seat_pages + (int64_t)slot * g->search.page_capacity;
}

static inline int32_t place_cell(const Generator *g, int slot, int cell) {
  return seat_pages(g, slot)[cell / PAGE_CELLS] * PAGE_CELLS + cell % PAGE_CELLS;
}

// search_tables.c
void *generator_create(Lane *, Capacity, Arena *);
void generator_compile(Generator *, Arena *);
Passes generator_compile_passes(Generator *, const Network *, const StepTables *, Arena *);
// Copies the requests of a settled generator into a new one, which is nowhere smaller.
bool generator_move(const Generator *from, Generator *to, Error *);

// admit.c
// Starts as many waiting requests as there are slots and pages for.
// With `aside`, their passes run beside the next step, and they join the one after it.
bool admit_requests(Generator *, bool aside, Error *);
bool run_prefills(Generator *, RunKind, Error *);  // over `prompt`
// Its first state on the device. Its list is left in `list`, and has so many words.
Slot seat_slot(Generator *, int slot, int *words);

// holding.c
int holding_borrowed(const Lane *, const Request *);  // its pages that running requests hold
bool holding_begin(Generator *, int slot, Error *);
// Raises a slot's pages to `count`, which there must be enough spare pages for.
bool holding_raise(Generator *, int slot, int count, Error *);
// Lets go of them. Those within its first `rows` positions stay for later requests to find.
void holding_end(Generator *, int slot, int rows);
// Tells the device where these positions are, for a row in which they lie in order.
bool put_cells(Generator *, int slot, int64_t row, int first, int end, Error *);
int first_page_seen(const Generator *, int slot, int position);  // by a query's window
// Moves the slot's window on to `position`, and to pages [first, end) as far as that reaches.
bool holding_view(Generator *, int slot, int position, int first, int end, Error *);
int64_t lane_frames(const Lane *, Capacity);  // so many that they cannot run out

// prefill.c
bool prefill_pending(const Generator *);
bool prefill_chunk(Generator *, bool aside, Error *);

// resume.c
// Whether a request that goes back to the queue keeps its tokens, and takes them as a prompt.
bool lane_resumes(const Lane *);
// Reads the tokens of a settled slot into its request's hypothesis.
bool resume_keep(Generator *, int slot, int generated, Error *);
// Gives a new slot's reports back what they had of that.
void resume_restore(Generator *, int slot);

// drafts.c
void drafts_compile(Generator *, Arena *);
bool drafts_due(Generator *);  // whether the next step should look for some
// The next two take the extent of a plain step that has been prepared, in a settled lane.
bool drafts_propose(Generator *, Extent, bool *worth_checking, Error *);
bool drafts_check(Generator *, Extent, Error *);
Extent drafts_extent(const Generator *, Extent plain, int width);
// The host's copy of a slot's sequence and its drafts. A source may lie before it.
int32_t *seat_ids(const Generator *, int slot);
// Makes `count` of those ids the slot's rows, and its other rows idle.
bool drafts_put_rows(Generator *, int slot, int first, int count, Error *);

// draft_model.c
bool draft_model_reaches(const Network *, const Need *);  // with its tables of positions
void draft_model_compile(Generator *, Arena *);
bool draft_model_propose(Generator *, Extent, Error *);

// guided.c, for a step that has been prepared.
bool guided_step_due(const Generator *);
bool guided_step(Generator *, Extent, Error *);

// hypotheses.c: gives an ended request its results. Returns the failure, if there is one.
const char *hypotheses_read(const Search *, int slot, Request *, int top_count);

// generate.c, for a lane with running requests.
int seat_length(const Generator *, const Seat *);  // at the next step to be queued
int generator_lacking(const Lane *);               // pages, for the next step
int generator_bulk(const Lane *);                  // the greatest need_bulk
int64_t generator_newest(const Lane *);            // ticket number
bool generator_preempt(Lane *, Error *);           // that request
int generator_mean_steps(const Lane *);
void generator_cancel(Lane *, int slot);
