// What the engine's files for models of CTC share; engine/model/ctc.h describes such a model.
#pragma once

#include "engine/lane.h"
#include "engine/program.h"

typedef struct {
  Sublayer early, self, filter;  // its second feed-forward is the stack's
  Product keys;
  const float *taps, *bias;
  Norm inner_norm, final_norm;
} ConformerLayer;

typedef struct CtcNetwork {
  Product convolutions[MOST_CONVOLUTIONS + 1];  // the last is the projection
  Norm norms[MOST_CONVOLUTIONS + 1];            // after a convolution, and before the projection
  float *first_weights, *first_scale, *first_shift;  // on the host, for FRONT_NORM_TIME
  Product positions[MOST_POSITION_GROUPS];
  ConformerLayer *layers;
  const float *sinusoids;  // [ctc_most_frames + 1][width]
  Product head;
  Network *reverse;  // whose decoder is the second one; or NULL
} CtcNetwork;

static const float FRONT_EPSILON = 1e-5F;

// ctc_front.c: from the steps of one input to rows of the encoder's stream.
typedef struct Front Front;
Front *front_create(Engine *, Arena *, int longest, Rows stream);
bool front_run(Front *, Features, int first_row, Error *);

// ctc_encoder.c: from there to the encoder's output, in place.
typedef struct {
  int32_t *positions;
  Reach *reaches;
  int32_t *query_starts, *key_starts;  // of a Conformer's chunks; every other one is empty
} FrameTables;

typedef struct {
  Extent capacity;
  FrameTables tables;
  // Unless NULL, what later chunks need of each frame. `places` has the new frames' rows in it, and
  // the reaches and the keys count its rows.
  Rows past;
  int32_t *places;
} FrameInput;

int64_t conformer_past_width(const ModelSpec *);
Program conformer_program(Arena *, const Network *, const FrameInput *);
// wav2vec2's, which is added to the stream before the usual layers.
Plan *position_program(Arena *, const Network *, const FrameInput *, Rows stream);

// ctc_requests.c
bool ctc_request_check(const Model *, const Request *, Error *);
Need ctc_request_need(const Model *, const Request *);

extern const Runner HEAR_RUNNER, RESCORE_RUNNER;

// Those runners leave nothing queued after a step.
static inline bool lane_is_settled(Lane *lane, Error *error) {
  (void)lane, (void)error;
  return true;
}

static inline Rows rows_from_column(Rows rows, int64_t first) {
  if (rows.data) rows.data = (char *)rows.data + (size_t)first * dtype_size(rows.type);
  return rows;
}

static inline Op product_op(const char *label, Rows in, Norm norm, Product product,
                            Activation activation, Rows out) {
  return (Op){OP_LINEAR, label,
              .linear = {in, norm, product.weight, 1, product.bias, activation, .out = out}};
}
