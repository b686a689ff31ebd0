// Kaldi's features, as WeNet asks for them: the logarithms of mel bands over 25 ms, every 10 ms.
#pragma once

#include "media/spectrum.h"

enum { FBANK_RATE = 16000, FBANK_WINDOW = 400, FBANK_HOP = 160 };

typedef struct {
  FilterBank bank;
  float window[FBANK_WINDOW];
} Fbank;

void fbank_make(Fbank *, int bands);

// Frames are not padded.
static inline int fbank_frames(int samples) {
  return samples < FBANK_WINDOW ? 0 : 1 + (samples - FBANK_WINDOW) / FBANK_HOP;
}

// From samples between -1 and 1 to [frames][bands] features.
bool fbank_compute(const Fbank *, const float *samples, int frames, float *out, Error *);
