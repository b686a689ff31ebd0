// What the engine's own files share. Requests wait and run in lanes: one for each shape of row, as
// the rows of a step must be alike. All else that sets requests apart is in their slots.
#pragma once

#include "engine/cache.h"
#include "engine/echo.h"
#include "engine/engine.h"
#include "engine/rotations.h"

typedef struct {
  Request *first, *last;
  int count;
} Queue;

typedef struct {
  RequestKind kind;
  int width;  // rows of a request: its beams or its samples
  bool beam_search;
  bool drafts;         // its steps may check some
  bool long_rotation;  // its sequences are longer than the decoder's long_after
  Pooling pooling;
} LaneKey;

typedef struct {
  Need largest;
  int requests;
  int source_rows, prompt_rows;  // of one packed pass
  int pages;                     // what it adds to the cache, which all lanes share
  int least_pages;               // without which one of its requests cannot go on
} Capacity;

// What a lane has learnt of its drafts.
typedef struct {
  Odds echoes[LONGEST_ECHO], model;
  bool tried;
  int failures, pause;  // the second counts the plain steps before it next thinks of them
} DraftRecord;

// For a long context these take a while to make, so they outlast the programs that read them.
typedef struct {
  Arena arena;
  int positions;
  Rotations own, draft;
} KeptRotations;

typedef struct Lane Lane;

typedef struct {
  // Allocates the lane's state. The arena says whether that worked.
  void *(*create)(Lane *, Capacity, Arena *);
  // Starts waiting requests, moves the running ones on, and returns those that have ended.
  bool (*step)(Lane *, Error *);
  // Waits for what it has queued, and returns the requests that have ended by then.
  bool (*settle)(Lane *, Error *);
} Runner;

extern const Runner GENERATE_RUNNER, PASS_RUNNER;

// A runner's state, at one capacity.
typedef struct {
  Capacity capacity;
  Arena arena;
  void *state;  // NULL until it is first needed, and after its memory was wanted elsewhere
} Store;

struct Lane {
  Engine *engine;
  Lane *next;
  LaneKey key;
  const Runner *runner;
  Queue waiting;
  int running;

  Store now, larger;  // the second only while it `grows`
  // A generating lane's programs and activations. They hold nothing between two steps, so they can
  // be built again without disturbing a request.
  Arena scratch;
  KeptRotations rotations;
  Capacity wanted;  // what was last asked for, which memory may have cut down
  bool queue_changed, grows, tried;
  bool rebuilds;      // it grows by more than pages
  bool drains;        // it starts nothing more until it has been built smaller
  int retry_below;    // growing failed or fell short; try again when fewer requests than this run
  bool has_streamed;  // a request, beside others
  bool starved;       // its first request waits for what other lanes have

  int pages_held, pages_lacking;  // by its running requests; the second for the next step
  int most_held;                  // the greatest that `pages_held` has been
  int usual_steps;                // that an output is expected to take; 0: go by its source
  DraftRecord draft_record;
};

struct Engine {
  const Model *model;
  Backend *backend;
  Arena arena;
  Network network;
  DType quantization;
  size_t weight_bytes;
  EngineOptions options;
  Cache cache;
  Network *draft;     // NULL without a draft model
  float draft_share;  // its weights over the model's

  // From here on, a reset zeroes everything.
  int batch;
  Lane *lanes;  // oldest first
  const TokenTexts *token_texts;
  int64_t submitted;
  int generating;
  Queue ended;
  Event *events;
  int event_count, event_room;
  EngineStatus status;
  bool timed;
};

#define FOR_LANES(lane, engine) for (Lane * (lane) = (engine)->lanes; (lane); (lane) = (lane)->next)

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }
static inline bool lane_generates(const Lane *lane) { return lane->key.kind == REQUEST_GENERATE; }
// Whether its requests generate with a decoder alone, whose prompts are computed in chunks.
static inline bool lane_chunks(const Lane *lane) {
  return lane_generates(lane) && !stack_exists(&lane->engine->model->spec.encoder);
}

// request.c
static inline const Settings *request_settings(const Model *model, const Request *request) {
  return request->settings ? request->settings : &model->search;
}
bool request_check(const Model *, const Request *, Error *);
void request_clear_results(Request *);
void request_fail(Request *, Fault, const char *failure);
// The others are only for a request that has passed the check.
LaneKey request_lane(const Model *, const Request *);
void request_measure(const Model *, Request *);  // fills in its ticket's need and min_length
// The decoder's prompt is `head`, then `tail`.
void request_prompt(const Model *, const Request *, IdList *head, IdList *tail);
// Failures of one request. The second is the only one that a request does not own a copy of.
extern const char NOT_FINITE_MESSAGE[], NO_MEMORY_MESSAGE[];

// sequence.c, for a generating request.
enum { SEQUENCE_PARTS = 3 };
int request_generated(const Request *);
int request_known_rows(const Request *);  // all of its ids but the last, which a step takes
void request_sequence(const Model *, const Request *, IdList parts[SEQUENCE_PARTS]);
void request_read_ids(const Model *, const Request *, int first, int count, int32_t *ids);
int request_common_pages(const Model *, const Request *, const Request *);

// forecast.c
int pages_for(const Need *, int width, int steps);
int request_least_pages(const Request *);   // a cache of fewer is of no use to it
int request_likely_pages(const Request *);  // by its end
int request_first_pages(const Request *);   // which it gets when it starts
enum { HORIZONS = 64 };
typedef struct {
  int spare[HORIZONS];  // pages, ever more steps from now
} Forecast;
Forecast forecast_make(const Engine *);  // of the running requests
// For a request that has `held` pages, of which `own` come free when it ends.
void forecast_add(Forecast *, const Request *, int generated, int held, int own);
int forecast_least(const Forecast *);
void forecast_note_end(Lane *, int steps);
void forecast_note_shortage(Lane *, int mean_steps);

// lane.c
Lane *lane_for(Engine *, LaneKey);  // NULL without memory
void lane_add(Lane *, Request *);
bool lane_shares_pages(const Lane *);
bool lane_suits(const Lane *, const Request *);  // as it is built
// Whether the first waiting request suits the lane, and has its turn.
bool lane_may_start(const Lane *);
Request *lane_take(Lane *, int slot);  // that request, which now counts as running
void lane_requeue(Lane *, Request *);
void lane_move(Lane *from, Lane *to, Request *);  // from running to waiting
void lane_return(Lane *, Request *, const char *failure);
// Fails a waiting request.
void lane_reject(Lane *, Request *, Fault, const char *failure);
// Frees the memory of a lane that has nothing running.
void lane_drop(Lane *);
void lane_drop_rotations(Lane *);  // of a lane without programs
void queue_add(Queue *, Request *);
void queue_remove(Queue *, Request *);

// capacity.c: how large a lane should be. `shortfall` is the pages that running requests lack.
bool need_fits(const Need *, const Need *largest);
int need_bulk(const Need *);
bool capacity_outgrown(Lane *, int shortfall);
Capacity capacity_grown(const Lane *, int shortfall);
// Takes about a third off lane->larger. False if there is nothing left to take.
bool capacity_shrink(Lane *);
// What the lane has, with `ratio` times the requests and pages, as far as it wants them.
Capacity capacity_stretched(const Lane *, double ratio);

// growth.c
// Builds the lanes and the cache larger where they need it and memory allows.
bool engine_grow(Engine *, int shortfall, Error *);

// drafts.c and draft_model.c
bool drafts_suit(const Engine *, const Request *, LaneKey);
bool draft_model_check(const Model *, const Model *draft, Error *);

// schedule.c
typedef enum { RUN_STEP, RUN_PASS, RUN_PASS_ASIDE } RunKind;
bool engine_run(Engine *, Plan *, Extent, RunKind, Error *);
// Puts later work after the passes that ran aside.
bool engine_rejoin(Engine *, Error *);
// Waits for everything queued on the device.
bool engine_sync(Engine *, Error *);
// The same, and returns the requests that have ended.
bool engine_settle(Engine *, Error *);
bool engine_add_event(Engine *, Event, Error *);
// The pages that new requests may have: free, and not needed by running ones for their next step.
int engine_spare_pages(const Engine *);
// Sends the newest running request back to its queue. The engine must be settled.
bool engine_preempt(Engine *, Error *);
