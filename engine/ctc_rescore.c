// The runner of lanes that score the candidates of a CTC search with the model's decoders, each in
// one pass. A recording's candidates share its keys, so an empty sequence stands after each.
#include "engine/ctc.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  Plan *memory, *score;
  Program prefill;
  float *scores;  // shared memory
} Direction;

typedef struct {
  Lane *lane;
  Capacity capacity;
  Rows encoded;
  Batch source, target;  // of the first, only the starts are used
  Direction directions[2];
  int score_rows;
  int32_t *rows, *targets, *device_rows, *device_targets;
  float *device_scores;

  Request **requests;
  int count;
} Rescorer;

static Direction create_direction(Rescorer *r, Arena *arena, const Network *network) {
  Extent sources = {r->source.capacity.rows, 1, 1};
  Program memory = {.rows =
                        arena_rows(arena, sources.rows, cell_width(network), arena->backend->type)};
  Op op =
      product_op("cross kv", r->encoded, (Norm){0}, network->memory, ACTIVATION_NONE, memory.rows);
  Direction d = {arena_plan(arena, &op, 1, sources)};
  d.prefill = program_prefill(arena, network, &r->target, &r->source, &memory, (Rows){0});
  d.score = program_score(arena, network, &d.prefill, r->score_rows, r->device_rows,
                          r->device_targets, r->device_scores, NULL);
  d.scores = arena_shared(arena, (size_t)r->target.capacity.rows, sizeof *d.scores);
  return d;
}

static void *create(Lane *lane, Capacity c, Arena *arena) {
  const Network *network = &lane->engine->network;
  Rescorer *r = arena_host(arena, 1, sizeof *r);
  if (!r) return NULL;
  int sequences = 2 * min_int(c.prompt_rows, c.requests * MAX_BEAMS),
      width = network->spec.encoder.width;
  int longest = min_int(c.largest.prompt, ctc_most_frames(&network->spec.ctc) + 1);
  *r = (Rescorer){lane, c};
  r->source = batch_create(arena, (Extent){c.source_rows, sequences, c.largest.source}, -1, -1);
  r->target = batch_create(arena, (Extent){c.prompt_rows, sequences, longest}, -1, -1);
  r->encoded = (Rows){arena_device(arena, (size_t)r->source.capacity.rows, width * sizeof(float)),
                      width, DTYPE_F32};
  r->score_rows = min_int(r->target.capacity.rows, arena->backend->limits.score_rows);
  size_t rows = (size_t)r->target.capacity.rows, chunk = (size_t)r->score_rows;
  r->rows = arena_host(arena, chunk, sizeof *r->rows);
  r->targets = arena_host(arena, rows + chunk, sizeof *r->targets);
  r->device_rows = arena_device(arena, chunk, sizeof *r->rows);
  r->device_targets = arena_device(arena, chunk, sizeof *r->targets);
  r->device_scores = arena_device(arena, chunk, sizeof *r->device_scores);
  r->requests = arena_host(arena, (size_t)c.requests, sizeof(Request *));
  r->directions[0] = create_direction(r, arena, network);
  if (network->ctc->reverse) r->directions[1] = create_direction(r, arena, network->ctc->reverse);
  return r;
}

// Each row is scored by the token after it, and the last by the end token.
static void add_candidate(Rescorer *r, IdList ids, bool reversed, int first_key, int keys) {
  const Settings *search = &r->lane->engine->model->search;
  int32_t *targets = r->targets + r->target.size.rows;
  for (int i = 0; i < ids.count; i++) targets[i] = ids.ids[reversed ? ids.count - 1 - i : i];
  targets[ids.count] = search->end_ids.ids[0];
  r->source.host.starts[r->target.size.sequences] = first_key;
  batch_begin_sequence(&r->target);
  batch_add(&r->target, &search->start_id, 1);
  batch_add(&r->target, targets, ids.count);
  r->source.host.starts[r->target.size.sequences] = first_key + keys;
  batch_begin_sequence(&r->target);
}

static void lay_out(Rescorer *r, bool reversed) {
  batch_clear(&r->target);
  for (int i = 0, first_key = 0; i < r->count; first_key += r->requests[i++]->features.rows) {
    IdList all = r->requests[i]->target;
    for (int first = 0, end = 0; end < all.count; end++) {
      if (all.ids[end] >= 0) continue;
      add_candidate(r, (IdList){all.ids + first, end - first}, reversed, first_key,
                    r->requests[i]->features.rows);
      first = end + 1;
    }
  }
}

static bool score(Rescorer *r, const Direction *d, Error *error) {
  Backend *backend = r->lane->engine->backend;
  const BackendCalls *calls = backend->calls;
  for (int first = 0, total = r->target.size.rows; first < total; first += r->score_rows) {
    int count = min_int(total - first, r->score_rows), rows = calls->round_count(count);
    for (int i = 0; i < rows; i++) r->rows[i] = i < count ? first + i : 0;
    size_t bytes = (size_t)rows * sizeof(int32_t);
    if (!calls->put(backend, r->device_rows, r->rows, bytes, error) ||
        !calls->put(backend, r->device_targets, r->targets + first, bytes, error) ||
        !engine_run(r->lane->engine, d->score, (Extent){rows, 1, 1}, RUN_PASS, error) ||
        !calls->get(backend, d->scores + first, r->device_scores, count * sizeof(float), error))
      return false;
  }
  return true;
}

static bool run_direction(Rescorer *r, bool reversed, Error *error) {
  Engine *engine = r->lane->engine;
  const BackendCalls *calls = engine->backend->calls;
  const Direction *d = &r->directions[reversed];
  Extent extent, sources = {calls->round_count(r->source.size.rows), 1, 1};
  lay_out(r, reversed);
  if (!batch_upload(&r->target, engine->backend, &extent, error)) return false;
  for (int i = r->target.size.sequences; i <= extent.sequences; i++)
    r->source.host.starts[i] = r->source.size.rows;
  extent.longest = max_int(extent.longest, r->source.size.longest);
  return calls->put(engine->backend, r->source.device.starts, r->source.host.starts,
                    ((size_t)extent.sequences + 1) * sizeof(int32_t), error) &&
         engine_run(engine, d->memory, sources, RUN_PASS, error) &&
         engine_run(engine, d->prefill.plan, extent, RUN_PASS, error) && score(r, d, error);
}

static bool fill(Rescorer *r, bool *reverses, Error *error) {
  Backend *backend = r->lane->engine->backend;
  Extent *size = &r->source.size;
  size_t row_bytes = (size_t)r->encoded.stride * sizeof(float);
  *size = (Extent){0};
  r->count = 0;
  for (int tokens = 0; lane_may_start(r->lane) && r->count < r->capacity.requests;) {
    Need need = r->lane->waiting.first->ticket.need;
    if (size->rows + need.source > r->capacity.source_rows ||
        (tokens += need.prompt) > r->capacity.prompt_rows)
      break;
    const Request *request = r->requests[r->count++] = lane_take(r->lane, 0);
    if (!backend->calls->put(backend, (char *)r->encoded.data + size->rows * row_bytes,
                             request->features.values, need.source * row_bytes, error))
      return false;
    *size = (Extent){size->rows + need.source, 0, max_int(size->longest, need.source)};
    *reverses |= request->frames.reverses;
  }
  return true;
}

// Returns the request's failure, or NULL.
static const char *hand_out(const Rescorer *r, Request *request, int first_row) {
  IdList all = request->target;
  int columns = request->value_columns = 1 + request->frames.reverses;
  float *sums = request->values = calloc((size_t)MAX_BEAMS * columns, sizeof *sums);
  if (!sums) return NO_MEMORY_MESSAGE;
  for (int i = 0; i < all.count; i++) {
    for (int d = 0; d < columns; d++)
      if (!isfinite(sums[request->value_rows * columns + d] +=
                    r->directions[d].scores[first_row + i]))
        return NOT_FINITE_MESSAGE;
    request->value_rows += all.ids[i] < 0;
  }
  return NULL;
}

static bool step(Lane *lane, Error *error) {
  Rescorer *r = lane->now.state;
  bool reverses = false;
  if (!fill(r, &reverses, error)) return false;
  if (r->count &&
      !(run_direction(r, false, error) && (!reverses || run_direction(r, true, error)) &&
        engine_sync(lane->engine, error)))
    return false;
  for (int i = 0, row = 0; i < r->count; row += r->requests[i++]->target.count)
    lane_return(lane, r->requests[i], hand_out(r, r->requests[i], row));
  return true;
}

const Runner RESCORE_RUNNER = {create, step, lane_is_settled};
