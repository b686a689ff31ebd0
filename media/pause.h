// Where a recording is best cut.
#pragma once

// The middle of the quietest stretch of 16 kHz samples that lies within [first, end). They must be
// at least a second apart.
int pause_find(const float *samples, int first, int end);
