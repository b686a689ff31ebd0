// A row of features holds frames 2t and 2t + 1. The first convolution gives y(f) from frames f - 1
// to f + 1, and the second, with a stride of 2, gives position t from y(2t - 1) to y(2t + 1). So
// each is a product over a row that has been widened with parts of its neighbours, and all ops run
// over the encoder's own rows.
#include "engine/convolutions.h"

static Op gather(Rows from, const int32_t *index, Rows to, int width) {
  return (Op){OP_MOVE, "gather", .move = {from, to, index, NULL, width}};
}

static Op convolve(Rows in, Product product, Rows out, bool residual) {
  return (Op){OP_LINEAR, "convolution",
              .linear = {.in = in,
                         .weight = product.weight,
                         .scale = 1,
                         .bias = product.bias,
                         .activation = ACTIVATION_GELU,
                         .residual = residual,
                         .out = out}};
}

static Rows part(Rows rows, int index, int width) {
  if (rows.data)
    rows.data = (char *)rows.data + (size_t)index * (size_t)width * dtype_size(rows.type);
  return rows;
}

void convolution_ops(Arena *arena, const Network *network, const Batch *batch, Rows stream,
                     Op ops[CONVOLUTION_OPS]) {
  int bands = network->spec.speech.bands, width = network->spec.encoder.width;
  const FeatureRows *in = &batch->features;
  Rows x = arena_rows(arena, batch->capacity.rows, 4 * bands, DTYPE_F32);
  // As in the features, a last row stays zero.
  Rows y = arena_rows(arena, batch->capacity.rows + 1, 3 * width, arena->backend->type);
  Rows positions = {(void *)network->encoder.positions, width, DTYPE_F32};
  *ops++ = gather(part(in->rows, 1, bands), in->device.before, x, bands);
  *ops++ = gather(in->rows, NULL, part(x, 1, bands), 2 * bands);
  *ops++ = gather(in->rows, in->device.after, part(x, 3, bands), bands);
  *ops++ = convolve(x, network->convolutions[0], part(y, 1, width), false);
  *ops++ = convolve(part(x, 1, bands), network->convolutions[0], part(y, 2, width), false);
  *ops++ = gather(part(y, 2, width), in->device.before, y, width);
  *ops++ = gather(positions, batch->device.positions, stream, width);
  *ops = convolve(y, network->convolutions[1], stream, true);
}
