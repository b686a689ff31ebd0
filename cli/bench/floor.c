// The least time that a cell could take. Each pass reads its weights and cache from memory once, or
// does its arithmetic if that takes longer. The processor's caches get no credit.
#include "cli/bench/cell.h"

#include "engine/model/parameters.h"

#include <math.h>
#include <string.h>

typedef struct {
  Rates rates;
  double weight_size, cache_size;  // bytes an element
} Device;

double floor_of_work(Rates rates, double bytes, double operations) {
  return fmax(bytes / rates.bytes_per_second, operations / rates.operations_per_second);
}

static double query_width(const StackSpec *s) { return (double)s->heads * s->head_size; }
static double key_width(const StackSpec *s) { return (double)s->kv_heads * s->head_size; }

// The weights of the layers' products that `rows` rows of one stack pass through.
typedef struct {
  const Model *model;
  const StackSpec *stack;
  double rows;
  double read, used;  // by all the rows together, and by each
} Weights;

// The cross-attention keys and values are made with the source. An expert is read if any row
// chooses it, and rows are taken to choose evenly and apart from each other.
static bool count_weights(void *context, const Parameter *part) {
  Weights *w = context;
  bool memory = !strcmp(part->role, "cross.k") || !strcmp(part->role, "cross.v");
  const Tensor *tensor = part->kind == PARAMETER_PRODUCT ? parameter_tensor(w->model, part) : NULL;
  if (!tensor || w->stack != (memory ? &w->model->spec.encoder : part->stack)) return true;
  double size = (double)(tensor->rows * tensor->columns), share = 1;
  if (part->expert >= 0)
    share =
        (double)part->stack->layer[part->layer].chosen / part->stack->layer[part->layer].experts;
  w->read += size * (1 - pow(1 - share, w->rows));
  w->used += size * share;
  return true;
}

static Weights weights_of(const Model *model, const StackSpec *stack, double rows) {
  Weights weights = {.model = model, .stack = stack, .rows = rows};
  parameters_visit(&model->spec, count_weights, &weights);
  return weights;
}

// The share of `keys` positions that a query sees, summed over the layers.
static double layers_seen(const StackSpec *s, double keys, int directions) {
  double sum = 0;
  for (int i = 0; i < s->layers; i++)
    sum += s->layer[i].window ? fmin(1, directions * (s->layer[i].window - 1) / keys) : 1;
  return sum;
}

// Each row attends to `keys` positions, as far as its layer's window reaches.
static double pass(Device device, Weights w, double keys, double cached_positions) {
  double layers = layers_seen(w.stack, keys, w.stack == &w.model->spec.encoder ? 2 : 1);
  double cache = cached_positions * layers * 2 * key_width(w.stack);
  return floor_of_work(device.rates, w.read * device.weight_size + cache * device.cache_size,
                       2 * w.rows * (w.used + keys * layers * 2 * query_width(w.stack)));
}

// The encoder with the cross-attention keys and values, or a prompt up to its last token.
static double input_floor(const Model *model, Device device, Cell cell) {
  const StackSpec *encoder = &model->spec.encoder, *decoder = &model->spec.decoder;
  double length = cell.seq_len;
  if (stack_exists(encoder))
    return pass(device, weights_of(model, encoder, cell.batch * length), length, 0);
  if (cell.seq_len == 1) return 0;
  return pass(device, weights_of(model, decoder, cell.batch * (length - 1)), length / 2, 0);
}

// The mean step. All beams of a request share its source or prompt.
static double step_floor(const Model *model, Device device, Cell cell) {
  const StackSpec *s = &model->spec.decoder;
  Weights w = weights_of(model, s, (double)cell.batch * cell.beam);
  w.read += (double)s->vocabulary * s->width;
  w.used += (double)s->vocabulary * s->width;
  double shared = stack_exists(&model->spec.encoder) ? cell.seq_len : cell.seq_len - 1;
  double own = (cell.out_len + 1) / 2.0;
  return pass(device, w, shared + own, cell.batch * shared + w.rows * own);
}

double floor_of_cell(const Trial *trial, Cell cell, Rates rates) {
  DType cells = trial->cache_type ? trial->cache_type : engine_backend(trial->engine)->type;
  double size = (double)dtype_size(cells);
  Device device = {rates, engine_weight_size(trial->engine), size};
  return input_floor(trial->model, device, cell) +
         (cell.out_len ? cell.out_len * step_floor(trial->model, device, cell) : 0);
}
