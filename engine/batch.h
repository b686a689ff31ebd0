// Sequences packed end to end with no padding between them: the input of an encoder or a prefill.
// The tables are filled on the host and then uploaded.
#pragma once

#include "engine/arena.h"
#include "engine/features.h"
#include "engine/model/model.h"

typedef struct {
  int32_t *tokens, *positions;
  int32_t *cells;   // where each row's keys and values are stored; -1: nowhere
  int32_t *starts;  // of each sequence, and the end of the last
} BatchTables;

// Each row's neighbours in its sequence. Where it has none, they name a last row of zeros.
typedef struct {
  int32_t *before, *after;
} Neighbours;

// The input of an encoder that takes no tokens.
typedef struct {
  Rows rows;  // fp32; NULL in a batch of tokens
  Features *sequences;
  Neighbours host, device;
} FeatureRows;

typedef struct {
  Extent capacity, size;
  FeatureRows features;
  uint8_t *pixels;  // on the device, a patch's bytes for each row; its owner uploads them
  BatchTables host, device;
  int32_t position_pad_id, masked_id;
  bool long_rotation;  // all its sequences are longer than the stack's long_after
  int32_t leading_id;  // every sequence begins with it; -1: none
  int position;        // the next one, in the last sequence
} Batch;

// `masked_id` is as in ModelSpec, or -1.
Batch batch_create(Arena *, Extent capacity, int32_t position_pad_id, int32_t masked_id);

// For the encoder's input, be that tokens or features.
Batch batch_create_source(Arena *, Extent capacity, const ModelSpec *);

static inline void batch_clear(Batch *batch) { batch->size = (Extent){0}; }
bool batch_has_room(const Batch *, int tokens);
void batch_begin_sequence(Batch *);
void batch_add(Batch *, const int32_t *ids, int count);
// All of a sequence, if it has any rows. They are read at the upload.
void batch_add_features(Batch *, Features);
static inline int batch_last_start(const Batch *batch) {
  return batch->host.starts[batch->size.sequences - 1];
}

// Pads the tables as the back end wants, uploads them, and gives the extent to run.
bool batch_upload(Batch *, Backend *, Extent *, Error *);
