// Whisper's way from features to the encoder's stream: two convolutions and the positions.
#pragma once

#include "engine/batch.h"
#include "engine/network.h"

enum { CONVOLUTION_OPS = 8 };

// Allocates what the ops need; check arena->ok afterwards.
void convolution_ops(Arena *, const Network *, const Batch *, Rows stream, Op ops[CONVOLUTION_OPS]);
