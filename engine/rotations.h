// The cosines and sines of rotary positions.
#pragma once

#include "engine/network.h"

// For each row of a stack's frequencies, as Heads.rotation.
typedef struct {
  const float *tables[MAX_ROTATIONS];
} Rotations;

// Check arena->ok afterwards.
Rotations rotations_make(Arena *, const ModelSpec *, const Stack *, int positions);
