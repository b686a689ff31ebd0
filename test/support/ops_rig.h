// A rig is one op case laid out in host memory: its buffers, weights and program. The reference
// runs on it in place, and a back end runs on a copy of how it began.
//
// Every buffer lies in one arena, followed by a guard band. Whatever a case does not fill in holds
// 0xff bytes, which are NaN in every floating-point type.
#pragma once

#include "kernels/backend.h"
#include "kernels/search.h"

enum { RIG_BUFFERS = 160, RIG_OPS = 48, RIG_MATRICES = 32, RIG_PARTS = 3 };

// What the reference says of each byte of the arena.
typedef enum { BYTE_KEPT, BYTE_WRITTEN, BYTE_FREE } ByteFate;

typedef struct {
  const char *name;
  DType type;            // DTYPE_NONE: 32-bit words that may be integers or floats
  size_t offset, bytes;  // with the guard band
  int64_t stride;
} RigBuffer;

typedef struct {
  Matrix shape;
  float *values;  // exactly what a back end should hold
  void *stored;
  float *scales;
  Tensor parts[RIG_PARTS];
  int part_count;
} RigMatrix;

typedef struct {
  DType type, weights;  // of activations, and what matrices are rounded to
  bool grouped;         // matrices have a scale for each group of columns; see ops_groups.h
  bool unsuited;        // some matrix's inputs fit no groups, so the case cannot be run
  int (*round_count)(int);
  uint64_t random;

  char *arena;
  uint8_t *fates;
  size_t used;
  RigBuffer buffers[RIG_BUFFERS];
  RigMatrix matrices[RIG_MATRICES];
  Op ops[RIG_OPS];
  int buffer_count, matrix_count, op_count;
  Search search;

  Extent extent;
  int steps;              // times that the program is run
  bool chained;           // errors build up from op to op
  int spare_rows;         // of the plan, beyond those that are run
  bool exact_inputs;      // rounding the inputs of products to 8 bits loses nothing
  bool rough_logits;      // OP_SELECT may rank close tokens differently from the reference
  bool rows_stand_alone;  // running fewer rows must not change a reproducible back end's bits
} Rig;

// Empties the rig for another case. All rigs share one arena.
void rig_reset(Rig *, DType type, DType weights, uint64_t seed);

int rig_below(Rig *, int limit);  // a random integer from 0
// `count` different integers from 0, in random order.
void rig_shuffle(Rig *, int32_t *values, int count);

void *rig_words(Rig *, const char *name, size_t bytes);
int32_t *rig_integers(Rig *, const char *name, int count, int limit);
Rows rig_rows(Rig *, const char *name, DType, int rows, int64_t stride);
// Bell-shaped values around `centre`.
void rig_fill(Rig *, Rows, int rows, int width, float centre, float spread);
Rows rig_random_rows(Rig *, const char *name, DType, int rows, int width);
float *rig_vector(Rig *, const char *name, int count, float centre, float spread);
Norm rig_norm(Rig *, NormKind, int width);
// Products with it keep values near 1. It comes in one to three parts, of varying stored types.
const Matrix *rig_matrix(Rig *, int outputs, int inputs, bool gated);
const Matrix *rig_experts(Rig *, int experts, int outputs, int inputs, bool gated);
void rig_add(Rig *, Op);

typedef struct {
  int count, kv_count, size;
  int bias_reach, rotary_size;  // 0: none
} HeadShape;

Heads rig_heads(Rig *, HeadShape, int positions);

// The view that begins `row` rows and `column` columns further on.
Rows rows_from(Rows, int64_t row, int64_t column);
void rig_mark(Rig *, const void *at, size_t bytes, ByteFate);
// Zeroed; stops the program if there is no memory.
void *must_allocate(size_t count, size_t size);
