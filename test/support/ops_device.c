#include "test/support/ops_device.h"

#include <string.h>

// Changes a pointer into the rig to the device's counterpart.
static void relocate(const Device *device, const Rig *rig, void *field) {
  uintptr_t word;
  memcpy(&word, field, sizeof word);
  uintptr_t offset = word - (uintptr_t)rig->arena;
  if (offset < rig->used) word = (uintptr_t)(device->arena + offset);
  if (word == (uintptr_t)&rig->search) word = (uintptr_t)&device->search;
  for (int i = 0; i < rig->matrix_count; i++)
    if (word == (uintptr_t)&rig->matrices[i]) word = (uintptr_t)device->matrices[i];
  memcpy(field, &word, sizeof word);
}

static void relocate_all(const Device *device, const Rig *rig, void *const *fields) {
  for (; *fields; fields++) relocate(device, rig, *fields);
}

// Pointers are listed, since a search by value would also find a number whose padding holds half of
// an old pointer. A Rows begins with its pointer.
#define RELOCATE(...) relocate_all(device, rig, (void *[]){__VA_ARGS__, NULL})

static void relocate_op(const Device *device, const Rig *rig, Op *op) {
  EmbedOp *e = &op->embed;
  LinearOp *l = &op->linear;
  ExpertsOp *x = &op->experts;
  AttendOp *a = &op->attend;
  switch (op->kind) {
  case OP_EMBED:
    RELOCATE(&e->table, &e->map.slots, &e->tokens, &e->positions, &e->position_table, &e->bias,
             &e->out);
    break;
  case OP_LINEAR:
    RELOCATE(&l->in, &l->norm.scale, &l->norm.bias, &l->weight, &l->bias, &l->residual_norm.scale,
             &l->residual_norm.bias, &l->out);
    break;
  case OP_EXPERTS:
    RELOCATE(&x->stream, &x->norm.scale, &x->norm.bias, &x->residual_norm.scale,
             &x->residual_norm.bias, &x->scores, &x->up, &x->down, &x->up_bias, &x->down_bias);
    break;
  case OP_CAP: RELOCATE(&op->cap.rows); break;
  case OP_NORM:
    RELOCATE(&op->norm.in, &op->norm.out, &op->norm.norm.scale, &op->norm.norm.bias);
    break;
  case OP_ATTEND:
    RELOCATE(&a->heads.bias, &a->heads.rotation, &a->heads.query_norm.scale,
             &a->heads.key_norm.scale, &a->q, &a->k, &a->v, &a->out, &a->query_starts,
             &a->key_starts, &a->positions, &a->map.slots, &a->past.keys, &a->past.values,
             &a->past.lengths, &a->past.cells, &a->past.tables, &a->past.page_map);
    break;
  case OP_MOVE:
    RELOCATE(&op->move.from, &op->move.to, &op->move.from_index, &op->move.to_index,
             &op->move.columns);
    break;
  case OP_PIXELS: RELOCATE(&op->pixels.in, &op->pixels.tokens, &op->pixels.out); break;
  case OP_FILTER:
    RELOCATE(&op->filter.in, &op->filter.out, &op->filter.taps, &op->filter.bias,
             &op->filter.padding, &op->filter.reaches, &op->filter.norm.scale,
             &op->filter.norm.bias);
    break;
  case OP_UNFOLD: RELOCATE(&op->unfold.in, &op->unfold.out, &op->unfold.reaches); break;
  case OP_RANK: RELOCATE(&op->rank.logits, &op->rank.out); break;
  case OP_POOL: RELOCATE(&op->pool.in, &op->pool.out, &op->pool.starts); break;
  case OP_ALIGN:
    RELOCATE(&op->align.q, &op->align.k, &op->align.query_starts, &op->align.key_starts,
             &op->align.out);
    break;
  case OP_SCORE:
    RELOCATE(&op->score.logits, &op->score.targets, &op->score.out, &op->score.best);
    break;
  case OP_SELECT:
  case OP_ADVANCE: RELOCATE(&op->search.logits, &op->search.map.slots, &op->search.search); break;
  }
}

static void relocate_search(const Device *device, const Rig *rig, Search *s) {
  RELOCATE(&s->silences, &s->texts, &s->text_starts, &s->special, &s->lists, &s->slots, &s->pages,
           &s->live, &s->lengths, &s->tokens, &s->history, &s->cells, &s->saved_logits,
           &s->candidates, &s->pool, &s->pool_ids, &s->outcomes, &s->results, &s->result_ids,
           &s->tops, &s->links, &s->moves, &s->masks);
}

static Matrix *pack(Backend *backend, const Rig *rig, const RigMatrix *matrix, Error *error) {
  // Experts come as one part, which is cut into a part for each half of each.
  int experts = matrix->shape.experts;
  int count = experts ? experts << matrix->shape.gated : matrix->part_count;
  int64_t rows = matrix->shape.outputs;
  Tensor views[2 * MOST_EXPERTS];
  const Tensor *parts[2 * MOST_EXPERTS];
  for (int i = 0; i < count; i++) {
    views[i] = experts ? tensor_rows(matrix->parts, i * rows, rows) : matrix->parts[i];
    parts[i] = &views[i];
  }
  MatrixSource source = {parts, count, matrix->shape.gated,
                         dtype_is_quantized(rig->weights) ? rig->weights : DTYPE_NONE, experts};
  return backend->calls->pack(backend, &source, error);
}

bool device_load(Device *device, const Rig *rig, const char *initial, Error *error) {
  Backend *backend = device->backend;
  if (device->result_bytes < rig->used) {
    if (device->result) backend->calls->release_shared(backend, device->result);
    device->result = backend->calls->allocate_shared(backend, 2 * rig->used, error);
    device->result_bytes = device->result ? 2 * rig->used : 0;
    if (!device->result) return false;
  }
  device->arena = backend->calls->allocate(backend, rig->used, error);
  // Compiling may read the norms and biases, to fold them into the weights.
  if (!device->arena || !backend->calls->put(backend, device->arena, initial, rig->used, error))
    return false;
  device->fresh = true;
  for (int i = 0; i < rig->matrix_count; i++) {
    device->matrices[i] = pack(backend, rig, &rig->matrices[i], error);
    if (!device->matrices[i]) return false;
  }
  Op ops[RIG_OPS];
  memcpy(ops, rig->ops, sizeof ops);
  device->search = rig->search;
  for (int i = 0; i < rig->op_count; i++) relocate_op(device, rig, &ops[i]);
  relocate_search(device, rig, &device->search);
  Extent capacity = rig->extent;
  capacity.rows += rig->spare_rows;
  device->plan = backend->calls->compile(backend, ops, rig->op_count, capacity, error);
  return device->plan != NULL;
}

bool device_run(Device *device, const Rig *rig, const char *initial, Extent extent, Error *error) {
  Backend *backend = device->backend;
  const BackendCalls *calls = backend->calls;
  if (!device->fresh && !calls->put(backend, device->arena, initial, rig->used, error))
    return false;
  device->fresh = false;
  for (int step = 0; step < rig->steps; step++)
    if (!calls->run(backend, device->plan, extent, error)) return false;
  uint64_t mark = 0;
  return calls->get(backend, device->result, device->arena, rig->used, error) &&
         calls->mark(backend, &mark, error) && calls->wait(backend, mark, error);
}

void device_unload(Device *device) {
  Backend *backend = device->backend;
  if (device->plan) backend->calls->release_plan(backend, device->plan);
  for (int i = 0; i < RIG_MATRICES && device->matrices[i]; i++)
    backend->calls->release_matrix(backend, device->matrices[i]);
  if (device->arena) backend->calls->release(backend, device->arena);
  *device =
      (Device){.backend = backend, .result = device->result, .result_bytes = device->result_bytes};
}

void device_close(Device *device) {
  if (device->result) device->backend->calls->release_shared(device->backend, device->result);
  device->backend->calls->destroy(device->backend);
  *device = (Device){0};
}
