// Position encodings that checkpoints describe but do not store: sinusoids and rotations. Each is
// computed in the precision that transformers uses, since angles grow with the position.
#pragma once

#include "weights/checkpoint/config.h"
#include "weights/families/import.h"

// Both tables have the sines in the first half of a row and the cosines in the second.
void positions_add_marian_sinusoids(Import *, const char *ours, const StackSpec *);
// The row of the pad token is zero.
void positions_add_fairseq_sinusoids(Import *, const char *ours, const StackSpec *, int32_t pad_id);

typedef enum { SCALING_NONE, SCALING_LINEAR, SCALING_LLAMA3, SCALING_YARN } RotationScaling;

typedef struct {
  RotationScaling scaling;
  double base, factor;
  double scale;  // of the cosines and sines
  int positions, trained_positions;
  // Pairs that turn fewer than `slow_turns` times over the trained positions are slowed by
  // `factor`, those that turn more than `fast_turns` times are kept, and the rest are blended.
  double slow_turns, fast_turns;
  bool whole_pairs;  // YaRN: the blend starts and ends on a pair
} Rotation;

// From rope_parameters, or the older rope_theta and rope_scaling.
Rotation positions_read_rotation(Config *);
void positions_add_rotation(Import *, const char *ours, const Rotation *, int head_size);
