// The cosines and sines of rotary positions.
#pragma once

#include "engine/network.h"

// For each row of a stack's frequencies, as Heads.rotation.
typedef struct {
  const float *tables[MAX_ROTATIONS];
} Rotations;

// Check arena->ok afterwards.
Rotations rotations_make(Arena *, const ModelSpec *, const Stack *, int positions);

// Those for sequences of more than the stack's long_after.
static inline Rotations rotations_long(Rotations usual, const Stack *stack) {
  if (stack->spec.long_after) usual.tables[0] = usual.tables[MAX_ROTATIONS - 1];
  return usual;
}
