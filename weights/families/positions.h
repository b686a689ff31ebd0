// Position encodings that checkpoints describe but do not store: sinusoids and rotations. Each is
// computed in the precision that transformers uses, since angles grow with the position.
#pragma once

#include "weights/checkpoint/config.h"
#include "weights/families/import.h"

// Both tables have the sines in the first half of a row and the cosines in the second.
void positions_add_marian_sinusoids(Import *, const char *ours, const StackSpec *);
// The row of the pad token is zero.
void positions_add_fairseq_sinusoids(Import *, const char *ours, const StackSpec *, int32_t pad_id);

typedef enum {
  SCALING_NONE,
  SCALING_LINEAR,
  SCALING_LLAMA3,
  SCALING_YARN,
  SCALING_LONG
} RotationScaling;

typedef struct {
  RotationScaling scaling;
  double base, factor;
  double scale;  // of the cosines and sines
  int positions, trained_positions;
  // Pairs that turn fewer than `slow_turns` times over the trained positions are slowed by
  // `factor`, those that turn more than `fast_turns` times are kept, and the rest are blended.
  double slow_turns, fast_turns;
  bool whole_pairs;  // YaRN: the blend starts and ends on a pair
  double share;      // of each head that turns
  double alpha;      // Hunyuan's: it raises the base
  // SCALING_LONG: a divisor for each pair, up to the trained positions and in a longer sequence.
  const json_t *divisors[2];
} Rotation;

// How a family's config.json differs from Llama's. All zeros is Llama's.
typedef struct {
  const char *layer_type;  // the entry of rope_parameters, where each type of layer has its own
  const char *base_key;    // in place of the older rope_theta
  bool unscaled;           // the older rope_scaling is not for these layers
  bool takes_alpha;
  bool as_phi;  // partial_rotary_factor counts, and `su` and `yarn` are old names of `longrope`
} RotationKeys;

// From rope_parameters, or the older rope_theta and rope_scaling. It borrows from the config.
Rotation positions_read_rotation(Config *, RotationKeys);
// A row for each rotation, or two for a single one with SCALING_LONG.
void positions_add_rotations(Import *, const char *ours, const Rotation *, int count,
                             int head_size);
