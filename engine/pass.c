// The runner of lanes that take one parallel pass over each request: score, align, embed, classify.
// Two batches take turns, so that the device computes one while the host hands out the other.
#include "engine/lane.h"
#include "engine/program.h"
#include "engine/results.h"

typedef struct {
  Request **requests;
  int *starts;  // of each request's rows in `results`, and the end of the last
  int count;
  float *results;   // shared memory
  uint8_t *pixels;  // the same, so that a card copies them while the host goes on
  TopToken *best;   // likewise, for each scored token
  uint64_t mark;
} Turn;

typedef struct {
  Lane *lane;
  Capacity capacity;
  Batch source, target;
  Program encoder, pool, head;  // embed and classify; `head` always has the resulting rows
  bool per_token;
  int columns;

  bool aligns;
  Program prefill;  // score and align, and classify with a decoder
  Plan *score;
  int score_rows;
  int32_t *rows, *targets;  // for each scored token, on the host
  int32_t *device_rows, *device_targets;
  float *device_scores;
  TopToken *device_best;

  Turn turns[2];
  int next;
} Pass;

static void create_prefill(Pass *p, Arena *arena) {
  const Network *network = &p->lane->engine->network;
  Capacity c = p->capacity;
  bool has_source = c.largest.source > 0;
  if (has_source) p->encoder = program_memory(arena, network, &p->source, (Rows){0});
  // Few windows of audio fit in a pass, and a row of their alignment is long.
  if (has_source && p->source.features.rows.data)
    c.prompt_rows =
        min_int(c.prompt_rows, (c.source_rows / c.largest.source + 1) * c.largest.prompt);
  p->target = batch_create(
      arena, (Extent){max_int(c.prompt_rows, 1), c.requests, max_int(c.largest.prompt, 1)},
      network->spec.position_pad_id, -1);
  p->target.long_rotation = p->lane->key.long_rotation;
  p->prefill = p->aligns ? program_align(arena, network, &p->target, &p->source, &p->encoder)
                         : program_prefill(arena, network, &p->target,
                                           has_source ? &p->source : NULL, &p->encoder, (Rows){0});
}

// These return how many floats a batch's results take.
static size_t create_decoding(Pass *p, Arena *arena) {
  const Network *network = &p->lane->engine->network;
  create_prefill(p, arena);
  if (p->aligns) return (size_t)p->target.capacity.rows * (size_t)p->prefill.rows.stride;
  p->score_rows = min_int(p->target.capacity.rows, arena->backend->limits.score_rows);
  size_t rows = (size_t)p->target.capacity.rows, chunk = (size_t)p->score_rows;
  p->rows = arena_host(arena, rows + chunk, sizeof *p->rows);
  p->targets = arena_host(arena, rows + chunk, sizeof *p->targets);
  p->device_rows = arena_device(arena, chunk, sizeof *p->device_rows);
  p->device_targets = arena_device(arena, chunk, sizeof *p->device_targets);
  p->device_scores = arena_device(arena, chunk, sizeof *p->device_scores);
  p->device_best = arena_device(arena, chunk, sizeof *p->device_best);
  p->score = program_score(arena, network, &p->prefill, p->score_rows, p->device_rows,
                           p->device_targets, p->device_scores, p->device_best);
  return rows;
}

static Pooling head_pooling(const ModelSpec *spec) {
  if (spec->head != HEAD_SEQUENCE) return POOL_NONE;
  return stack_exists(&spec->decoder) ? POOL_LAST : spec->head_reads_mean ? POOL_MEAN : POOL_FIRST;
}

static size_t create_encoding(Pass *p, Arena *arena) {
  const Network *network = &p->lane->engine->network;
  bool classify = p->lane->key.kind == REQUEST_CLASSIFY;
  Pooling pooling = classify ? head_pooling(&network->spec) : p->lane->key.pooling;
  p->per_token = pooling == POOL_NONE;
  int rows = p->per_token ? p->source.capacity.rows : p->source.capacity.sequences;
  if (request_head_reads_decoder(&network->spec, p->lane->key.kind)) {
    create_prefill(p, arena);
    p->pool = program_pool(arena, network, &p->target, &p->prefill, pooling);
  } else {
    p->encoder = program_encode(arena, network, &p->source);
    p->pool = program_pool(arena, network, &p->source, &p->encoder, pooling);
  }
  p->head.rows = p->pool.rows;
  p->columns = network->spec.encoder.width;
  if (classify || (network->spec.head == HEAD_VECTOR && !p->per_token))
    p->head = program_head(arena, network, &p->pool, rows, &p->columns);
  return (size_t)rows * (size_t)p->head.rows.stride;
}

static void *create(Lane *lane, Capacity c, Arena *arena) {
  const ModelSpec *spec = &lane->engine->model->spec;
  Pass *p = arena_host(arena, 1, sizeof *p);
  if (!p) return NULL;
  p->lane = lane;
  p->capacity = c;
  if (c.largest.source)
    p->source =
        batch_create_source(arena, (Extent){c.source_rows, c.requests, c.largest.source}, spec);
  size_t patch = (size_t)image_patch_bytes(&spec->image), rows = (size_t)p->source.capacity.rows;
  if (patch) p->source.pixels = arena_device(arena, rows, patch);
  p->aligns = lane->key.kind == REQUEST_ALIGN;
  bool decodes = p->aligns || lane->key.kind == REQUEST_SCORE;
  size_t floats = decodes ? create_decoding(p, arena) : create_encoding(p, arena);
  for (Turn *turn = p->turns; turn < p->turns + 2; turn++) {
    turn->requests = arena_host(arena, (size_t)c.requests, sizeof(Request *));
    turn->starts = arena_host(arena, (size_t)c.requests + 1, sizeof *turn->starts);
    turn->results = arena_shared(arena, floats, sizeof *turn->results);
    if (p->score_rows) turn->best = arena_shared(arena, floats, sizeof *turn->best);
    if (patch) turn->pixels = arena_shared(arena, rows, patch);
  }
  return p;
}

// The second segment's positions are the second half of the table.
static void add_source(Pass *p, const Request *request) {
  const StackSpec *encoder = &p->lane->engine->model->spec.encoder;
  int first = request->second_segment ? request->second_segment : request->input.count;
  batch_begin_sequence(&p->source);
  batch_add_features(&p->source, request->features);
  batch_add(&p->source, request->input.ids, first);
  p->source.position += encoder->position_offset + encoder->max_positions;
  batch_add(&p->source, request->input.ids + first, request->input.count - first);
}

static size_t pixel_bytes(const Pass *p, int rows) {
  return (size_t)rows * (size_t)image_patch_bytes(&p->lane->engine->model->spec.image);
}

// The class token's row stays unused.
static void add_pixels(const Pass *p, Turn *turn, const Request *request) {
  memcpy(turn->pixels + pixel_bytes(p, batch_last_start(&p->source) + 1), request->pixels,
         pixel_bytes(p, request->input.count - 1));
}

// Each token but the last is fed, and each of the target's is scored by the row before it.
// Returns the number of scored tokens in the batch so far.
static int add_target(Pass *p, const Request *request, int scored) {
  IdList head, tail;
  request_prompt(p->lane->engine->model, request, &head, &tail);
  if (tail.count == 0) {
    tail = (IdList){head.ids + 1, head.count - 1};
    head.count = 1;
  }
  batch_begin_sequence(&p->target);
  if (tail.count == 0) return scored;
  batch_add(&p->target, head.ids, head.count);
  for (int i = 0; i < tail.count; i++) {
    p->rows[scored] = p->target.size.rows - 1 + i;
    p->targets[scored++] = tail.ids[i];
  }
  batch_add(&p->target, tail.ids, tail.count - 1);
  return scored;
}

// Returns the number of rows in the batch so far.
static int add_whole_target(Pass *p, const Request *request) {
  IdList head, tail;
  request_prompt(p->lane->engine->model, request, &head, &tail);
  batch_begin_sequence(&p->target);
  batch_add(&p->target, head.ids, head.count);
  batch_add(&p->target, tail.ids, tail.count);
  return p->target.size.rows;
}

static bool next_fits(const Pass *p, const Turn *turn) {
  if (!lane_may_start(p->lane) || turn->count == p->capacity.requests) return false;
  Need need = p->lane->waiting.first->ticket.need;
  return (!p->encoder.plan || batch_has_room(&p->source, need.source)) &&
         (!p->prefill.plan || batch_has_room(&p->target, need.prompt));
}

static void fill(Pass *p, Turn *turn) {
  batch_clear(&p->source);
  batch_clear(&p->target);
  while (next_fits(p, turn)) {
    Request *request = lane_take(p->lane, 0);
    if (p->encoder.plan) add_source(p, request);
    if (turn->pixels) add_pixels(p, turn, request);
    if (p->prefill.plan && p->head.plan) add_whole_target(p, request);
    int start = turn->starts[turn->count];
    turn->requests[turn->count++] = request;
    turn->starts[turn->count] = p->score       ? add_target(p, request, start)
                                : p->aligns    ? add_whole_target(p, request)
                                : p->per_token ? p->source.size.rows
                                               : start + 1;
  }
}

static bool run(Pass *p, Plan *plan, Extent extent, Error *error) {
  return !plan || engine_run(p->lane->engine, plan, extent, RUN_PASS, error);
}

static bool run_prefill(Pass *p, Extent *extent, Error *error) {
  if (!batch_upload(&p->target, p->lane->engine->backend, extent, error)) return false;
  extent->longest = max_int(extent->longest, p->source.size.longest);
  return run(p, p->prefill.plan, *extent, error);
}

static bool run_decoder(Pass *p, Turn *turn, Error *error) {
  Backend *backend = p->lane->engine->backend;
  const BackendCalls *calls = backend->calls;
  int total = turn->starts[turn->count];
  Extent extent;
  if (total == 0) return true;
  if (!run_prefill(p, &extent, error)) return false;
  if (p->aligns)
    return calls->get(backend, turn->results, p->prefill.rows.data,
                      (size_t)total * (size_t)p->prefill.rows.stride * sizeof(float), error);
  for (int first = 0; first < total; first += p->score_rows) {
    int count = min_int(total - first, p->score_rows), rows = calls->round_count(count);
    for (int i = count; i < rows; i++) p->rows[first + i] = p->targets[first + i] = 0;
    size_t bytes = (size_t)rows * sizeof(int32_t);
    if (!calls->put(backend, p->device_rows, p->rows + first, bytes, error) ||
        !calls->put(backend, p->device_targets, p->targets + first, bytes, error) ||
        !run(p, p->score, (Extent){rows, 1, 1}, error) ||
        !calls->get(backend, turn->best + first, p->device_best, (size_t)count * sizeof(TopToken),
                    error) ||
        !calls->get(backend, turn->results + first, p->device_scores, (size_t)count * sizeof(float),
                    error))
      return false;
  }
  return true;
}

static bool launch(Pass *p, Turn *turn, Error *error) {
  Backend *backend = p->lane->engine->backend;
  Extent extent = {0};
  if (!engine_rejoin(p->lane->engine, error)) return false;  // passes share a workspace
  if (turn->pixels && !backend->calls->put(backend, p->source.pixels, turn->pixels,
                                           pixel_bytes(p, p->source.size.rows), error))
    return false;
  if (p->encoder.plan && !(batch_upload(&p->source, backend, &extent, error) &&
                           run(p, p->encoder.plan, extent, error)))
    return false;
  if (p->prefill.plan && !p->head.plan) return run_decoder(p, turn, error);
  if (p->prefill.plan && !run_prefill(p, &extent, error)) return false;
  size_t floats = (size_t)turn->starts[turn->count] * (size_t)p->head.rows.stride;
  return run(p, p->pool.plan, extent, error) &&
         run(p, p->head.plan, (Extent){p->per_token ? extent.rows : extent.sequences, 1, 1},
             error) &&
         backend->calls->get(backend, turn->results, p->head.rows.data, floats * sizeof(float),
                             error);
}

static int aligned_columns(const ModelSpec *spec, const Request *request) {
  int heads = spec->speech.alignment_heads.count / 2;
  return heads ? heads * spec->encoder.max_positions : request->input.count;
}

static bool collect(Pass *p, Turn *turn, Error *error) {
  Engine *engine = p->lane->engine;
  if (turn->count && !engine->backend->calls->wait(engine->backend, turn->mark, error))
    return false;
  int64_t stride = p->score ? 1 : p->aligns ? p->prefill.rows.stride : p->head.rows.stride;
  for (int i = 0; i < turn->count; i++) {
    int columns = p->score ? turn->starts[i + 1] - turn->starts[i] : p->columns;
    int first = p->aligns ? turn->starts[i + 1] - turn->requests[i]->target.count : turn->starts[i];
    if (p->aligns) columns = aligned_columns(&engine->model->spec, turn->requests[i]);
    const float *rows = turn->results + first * stride;
    if (p->score && turn->requests[i]->best)
      memcpy(turn->requests[i]->best, turn->best + first, (size_t)columns * sizeof(TopToken));
    lane_return(
        p->lane, turn->requests[i],
        results_read(engine->model, turn->requests[i], rows, stride, columns, p->per_token));
  }
  turn->count = 0;
  return true;
}

static bool step(Lane *lane, Error *error) {
  Pass *p = lane->now.state;
  Backend *backend = lane->engine->backend;
  Turn *turn = &p->turns[p->next];
  fill(p, turn);
  if (turn->count && !(launch(p, turn, error) && backend->calls->mark(backend, &turn->mark, error)))
    return false;
  if (backend->run_ahead > 0) p->next = 1 - p->next;
  return collect(p, &p->turns[p->next], error);
}

static bool settle(Lane *lane, Error *error) {
  Pass *p = lane->now.state;
  return collect(p, &p->turns[1 - p->next], error);
}

const Runner PASS_RUNNER = {create, step, settle};
