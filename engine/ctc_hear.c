// The runner of lanes that take recordings through an encoder of CTC, to each frame's likeliest
// units. What a recording that comes in chunks needs of its past stays with its request, so the
// lane holds nothing between two steps.
#include "engine/ctc.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  Request *request;
  int row, frames;
  int past_row, earlier;  // where its frames start in `past`, and how many of them are old
} Member;

typedef struct {
  Lane *lane;
  Capacity capacity;
  FrameInput input;
  FrameTables host;
  int32_t *places;
  Batch batch;  // for the usual layers
  Front *front;
  Plan *positions, *head;
  Program encoder;
  TopToken *device_top, *top;
  float *rows;  // shared memory, as are `top` and `past`
  char *past;

  Member *members;
  int count, past_rows;
  Extent size;
} Hearer;

static FrameTables make_tables(Arena *arena, Extent capacity,
                               void *(*allocate)(Arena *, size_t, size_t)) {
  size_t rows = (size_t)capacity.rows, starts = (size_t)capacity.sequences + 1;
  return (FrameTables){allocate(arena, rows, sizeof(int32_t)), allocate(arena, rows, sizeof(Reach)),
                       allocate(arena, starts, sizeof(int32_t)),
                       allocate(arena, starts, sizeof(int32_t))};
}

static size_t past_bytes(const Hearer *h, int frames) {
  return (size_t)frames * (size_t)h->input.past.stride * dtype_size(h->input.past.type);
}

static void create_past(Hearer *h, Arena *arena) {
  int rows = h->input.capacity.rows;
  h->input.past = arena_rows(arena, rows, conformer_past_width(&h->lane->engine->model->spec),
                             arena->backend->type);
  h->input.places = arena_device(arena, (size_t)rows, sizeof *h->places);
  h->past = arena_shared(arena, past_bytes(h, rows), 1);
}

static void create_head(Hearer *h, Arena *arena) {
  const Network *network = &h->lane->engine->network;
  int rows = h->input.capacity.rows, units = network->spec.ctc.units;
  size_t tops = (size_t)rows * (size_t)h->capacity.largest.tops;
  Rows logits = arena_rows(arena, rows, units, DTYPE_F32);
  h->device_top = arena_device(arena, tops, sizeof *h->top);
  h->top = arena_shared(arena, tops, sizeof *h->top);
  if (stack_exists(&network->spec.decoder))
    h->rows = arena_shared(arena, (size_t)rows, (size_t)h->encoder.rows.stride * sizeof *h->rows);
  Op ops[] = {
      product_op("logits", h->encoder.rows, (Norm){0}, network->ctc->head, ACTIVATION_NONE, logits),
      {OP_RANK, "rank", .rank = {logits, units, h->capacity.largest.tops, h->device_top}}};
  h->head = arena_plan(arena, ops, 2, (Extent){rows, 1, 1});
}

static void *create(Lane *lane, Capacity c, Arena *arena) {
  const Network *network = &lane->engine->network;
  int (*round_count)(int) = arena->backend->calls->round_count;
  Hearer *h = arena_host(arena, 1, sizeof *h);
  if (!h) return NULL;
  int sequences = 2 * (network->spec.ctc.filter_taps ? c.source_rows : c.requests);
  Extent capacity = {round_count(c.source_rows), round_count(sequences), c.largest.source};
  *h = (Hearer){lane,
                c,
                {capacity, make_tables(arena, capacity, arena_device)},
                make_tables(arena, capacity, arena_host)};
  h->members = arena_host(arena, (size_t)c.requests, sizeof *h->members);
  h->places = arena_host(arena, (size_t)capacity.rows, sizeof *h->places);
  if (lane->key.kind == REQUEST_HEAR_ON) create_past(h, arena);
  if (network->spec.ctc.filter_taps) {
    h->encoder = conformer_program(arena, network, &h->input);
  } else {
    h->batch = (Batch){capacity, .device = {.positions = h->input.tables.positions,
                                            .starts = h->input.tables.query_starts}};
    h->encoder = program_encode(arena, network, &h->batch);
    h->positions = position_program(arena, network, &h->input, h->encoder.rows);
  }
  h->front = front_create(lane->engine, arena, c.largest.source, h->encoder.rows);
  create_head(h, arena);
  return h;
}

static void add_sequence(Hearer *h, int first_query, int first_key) {
  h->host.query_starts[h->size.sequences] = first_query;
  h->host.key_starts[h->size.sequences++] = first_key;
}

// The keys of neighbouring chunks overlap, so an empty sequence stands between them.
static void add_chunks(Hearer *h, const Member *m) {
  const Frames *asked = &m->request->frames;
  int chunk = asked->chunk ? asked->chunk : m->frames;
  int64_t reach = asked->left_chunks < 0 ? INT32_MAX : (int64_t)asked->left_chunks * chunk;
  for (int first = 0; first < m->frames; first += chunk) {
    int end = min_int(first + chunk, m->frames), own = m->past_row + m->earlier;
    int before = (int)(reach < m->earlier + first ? reach : m->earlier + first);
    add_sequence(h, m->row + first, own + first - before);
    add_sequence(h, m->row + end, own + end);
  }
}

static void add_member(Hearer *h, Request *request) {
  const CtcSpec *ctc = &h->lane->engine->model->spec.ctc;
  const Heard *past = request->frames.past;
  Member *m = &h->members[h->count++];
  *m = (Member){request, h->size.rows, ctc_frames(ctc, request->features.rows), h->past_rows};
  m->earlier = past && m->frames ? past->count : 0;
  h->past_rows += m->earlier + m->frames;
  for (int i = 0; i < m->frames; i++, h->size.rows++) {
    h->places[h->size.rows] = m->past_row + m->earlier + i;
    h->host.positions[h->size.rows] = (past ? past->position : 0) + i;
    h->host.reaches[h->size.rows] = (Reach){h->places[h->size.rows], m->past_row, h->past_rows};
  }
  h->size.longest = max_int(h->size.longest, m->earlier + m->frames);
  if (ctc->filter_taps)
    add_chunks(h, m);
  else
    add_sequence(h, m->row, m->row);
}

static void fill(Hearer *h) {
  h->count = h->past_rows = 0;
  h->size = (Extent){0};
  while (lane_may_start(h->lane) && h->count < h->capacity.requests &&
         h->past_rows + h->lane->waiting.first->ticket.need.source <= h->capacity.source_rows)
    add_member(h, lane_take(h->lane, 0));
}

static bool upload(Hearer *h, Extent *extent, Error *error) {
  Backend *backend = h->lane->engine->backend;
  const BackendCalls *calls = backend->calls;
  FrameTables host = h->host, device = h->input.tables;
  *extent = (Extent){calls->round_count(h->size.rows), calls->round_count(h->size.sequences),
                     h->size.longest};
  for (int row = h->size.rows; row < extent->rows; row++)
    host.positions[row] = 0, host.reaches[row] = (Reach){0}, h->places[row] = -1;
  for (int i = h->size.sequences; i <= extent->sequences; i++)
    host.query_starts[i] = h->size.rows, host.key_starts[i] = h->past_rows;
  size_t rows = (size_t)extent->rows, starts = ((size_t)extent->sequences + 1) * sizeof(int32_t);
  return calls->put(backend, device.positions, host.positions, rows * sizeof(int32_t), error) &&
         calls->put(backend, device.reaches, host.reaches, rows * sizeof(Reach), error) &&
         calls->put(backend, device.query_starts, host.query_starts, starts, error) &&
         calls->put(backend, device.key_starts, host.key_starts, starts, error) &&
         (!h->past ||
          calls->put(backend, h->input.places, h->places, rows * sizeof(int32_t), error));
}

static bool bring_in(Hearer *h, const Member *m, Error *error) {
  Backend *backend = h->lane->engine->backend;
  return (!m->earlier ||
          backend->calls->put(backend, (char *)h->input.past.data + past_bytes(h, m->past_row),
                              m->request->frames.past->rows, past_bytes(h, m->earlier), error)) &&
         front_run(h->front, m->request->features, m->row, error);
}

static bool fetch(Hearer *h, const Member *m, Error *error) {
  Backend *backend = h->lane->engine->backend;
  size_t stride = (size_t)h->encoder.rows.stride, at = m->row * stride;
  const char *past = h->input.past.data;
  if (!m->frames) return true;
  return (!h->rows || !m->request->frames.keeps_rows ||
          backend->calls->get(backend, h->rows + at, (float *)h->encoder.rows.data + at,
                              m->frames * stride * sizeof(float), error)) &&
         (!past || backend->calls->get(backend, h->past + past_bytes(h, m->row),
                                       past + past_bytes(h, m->past_row + m->earlier),
                                       past_bytes(h, m->frames), error));
}

static bool compute(Hearer *h, Error *error) {
  Engine *engine = h->lane->engine;
  Extent extent;
  bool ok = upload(h, &extent, error);
  for (int i = 0; ok && i < h->count; i++) ok = bring_in(h, &h->members[i], error);
  ok = ok && (!h->positions || engine_run(engine, h->positions, extent, RUN_PASS, error)) &&
       engine_run(engine, h->encoder.plan, extent, RUN_PASS, error) &&
       engine_run(engine, h->head, (Extent){extent.rows, 1, 1}, RUN_PASS, error);
  for (int i = 0; ok && i < h->count; i++) ok = fetch(h, &h->members[i], error);
  size_t tops = (size_t)h->size.rows * (size_t)h->capacity.largest.tops;
  return ok &&
         engine->backend->calls->get(engine->backend, h->top, h->device_top, tops * sizeof *h->top,
                                     error) &&
         engine_sync(engine, error);
}

// Frames that neither attention nor a filter will read again are dropped.
static bool extend_past(const Hearer *h, const Member *m) {
  const Frames *asked = &m->request->frames;
  Heard *past = asked->past;
  int count = past->count + m->frames, kept = count;
  char *rows = realloc(past->rows, past_bytes(h, count));
  if (!rows) return false;
  memcpy(rows + past_bytes(h, past->count), h->past + past_bytes(h, m->row),
         past_bytes(h, m->frames));
  if (asked->left_chunks >= 0 && asked->left_chunks < count / asked->chunk)
    kept = min_int(count, max_int(asked->left_chunks * asked->chunk,
                                  h->lane->engine->model->spec.ctc.filter_taps - 1));
  memmove(rows, rows + past_bytes(h, count - kept), past_bytes(h, kept));
  *past = (Heard){rows, kept, past->position + m->frames};
  return true;
}

static bool keep_rows(const Hearer *h, const Member *m) {
  Request *request = m->request;
  size_t width = (size_t)h->encoder.width;
  request->values = malloc(m->frames * width * sizeof *request->values);
  for (int i = 0; request->values && i < m->frames; i++)
    memcpy(request->values + i * width, h->rows + (m->row + i) * h->encoder.rows.stride,
           width * sizeof(float));
  request->value_rows = m->frames;
  request->value_columns = (int)width;
  return request->values != NULL;
}

// Returns the request's failure, or NULL.
static const char *hand_out(const Hearer *h, const Member *m) {
  const Frames *asked = &m->request->frames;
  if (!m->frames) return NULL;
  for (int i = 0; i < m->frames; i++) {
    const TopToken *top = h->top + (size_t)(m->row + i) * h->capacity.largest.tops;
    if (isnan(top->logprob)) return NOT_FINITE_MESSAGE;
    memcpy(asked->top + (size_t)i * asked->count, top, asked->count * sizeof *top);
  }
  bool ok =
      (!asked->keeps_rows || !h->rows || keep_rows(h, m)) && (!asked->past || extend_past(h, m));
  return ok ? NULL : NO_MEMORY_MESSAGE;
}

static bool step(Lane *lane, Error *error) {
  Hearer *h = lane->now.state;
  fill(h);
  if (h->size.rows && !compute(h, error)) return false;
  for (const Member *m = h->members; m < h->members + h->count; m++)
    lane_return(lane, m->request, hand_out(h, m));
  return true;
}

const Runner HEAR_RUNNER = {create, step, lane_is_settled};
