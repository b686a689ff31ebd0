// The least time that a cell could take. Each pass reads its weights and cache from memory once, or
// does its arithmetic if that takes longer. The processor's caches get no credit.
#include "cli/bench/cell.h"

#include <math.h>

typedef struct {
  Rates rates;
  double weight_size, cache_size;  // bytes an element
} Device;

double floor_of_work(Rates rates, double bytes, double operations) {
  return fmax(bytes / rates.bytes_per_second, operations / rates.operations_per_second);
}

static double query_width(const StackSpec *s) { return (double)s->heads * s->head_size; }
static double key_width(const StackSpec *s) { return (double)s->kv_heads * s->head_size; }

// The weights of a stack's self-attention and feed-forward products.
static double stack_weights(const Model *model, const char *name, const StackSpec *s) {
  int ff_products = model_tensor(model, "%s.0.ff.gate.weight", name) ? 3 : 2;
  return (double)s->layers * s->width *
         (2 * query_width(s) + 2 * key_width(s) + (double)ff_products * s->ff_size);
}

// `rows` rows pass through `weights` and attend to `keys` positions each, in every layer.
static double pass(Device device, const StackSpec *s, double weights, double rows, double keys,
                   double cached_positions) {
  double cache = cached_positions * s->layers * 2 * key_width(s);
  return floor_of_work(device.rates, weights * device.weight_size + cache * device.cache_size,
                       2 * rows * (weights + keys * s->layers * 2 * query_width(s)));
}

// The encoder with the cross-attention keys and values, or a prompt up to its last token.
static double input_floor(const Model *model, Device device, Cell cell) {
  const StackSpec *encoder = &model->spec.encoder, *decoder = &model->spec.decoder;
  double length = cell.seq_len;
  if (encoder->vocabulary) {
    double cross = 2 * key_width(decoder) * decoder->layers * encoder->width;
    return pass(device, encoder, stack_weights(model, "encoder", encoder) + cross,
                cell.batch * length, length, 0);
  }
  if (cell.seq_len == 1) return 0;
  return pass(device, decoder, stack_weights(model, "decoder", decoder), cell.batch * (length - 1),
              length / 2, 0);
}

// The mean step. All beams of a request share its source or prompt.
static double step_floor(const Model *model, Device device, Cell cell) {
  const StackSpec *s = &model->spec.decoder;
  bool cross = model->spec.encoder.vocabulary > 0;
  double weights = stack_weights(model, "decoder", s) + (double)s->vocabulary * s->width +
                   (cross ? 2 * query_width(s) * s->width * s->layers : 0);
  double shared = cross ? cell.seq_len : cell.seq_len - 1, own = (cell.out_len + 1) / 2.0;
  double rows = (double)cell.batch * cell.beam;
  return pass(device, s, weights, rows, shared + own, cell.batch * shared + rows * own);
}

double floor_of_cell(const Trial *trial, Cell cell, Rates rates) {
  double size = (double)dtype_size(engine_backend(trial->engine)->type);
  Device device = {rates, engine_weight_size(trial->engine), size};
  return input_floor(trial->model, device, cell) +
         (cell.out_len ? cell.out_len * step_floor(trial->model, device, cell) : 0);
}
