#include "media/fbank.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { POINTS = 512, LOWEST_HERTZ = 20, FULL_SCALE = 32768 };
static const float EMPHASIS = 0.97F;

static double mel(double hertz) { return 1127 * log1p(hertz / 700); }

void fbank_make(Fbank *fbank, int bands) {
  double edges[MOST_BANDS + 2], places[POINTS / 2 + 1];
  double low = mel(LOWEST_HERTZ), high = mel(FBANK_RATE / 2.0);
  for (int i = 0; i < bands + 2; i++) edges[i] = low + (high - low) * i / (bands + 1);
  for (int i = 0; i <= POINTS / 2; i++) places[i] = mel((double)i * FBANK_RATE / POINTS);
  filter_bank_make(&fbank->bank, POINTS, bands, edges, places, false);
  for (int i = 0; i < FBANK_WINDOW; i++)
    fbank->window[i] =
        (float)(FULL_SCALE * pow(0.5 - 0.5 * cos(2 * M_PI * i / (FBANK_WINDOW - 1)), 0.85));
}

static void prepare_frame(const Fbank *fbank, const float *samples, float *frame) {
  float mean = 0;
#pragma omp simd reduction(+ : mean)
  for (int i = 0; i < FBANK_WINDOW; i++) mean += samples[i];
  mean /= FBANK_WINDOW;
  frame[0] = 0;  // as the window is
#pragma omp simd
  for (int i = 1; i < FBANK_WINDOW; i++)
    frame[i] = (samples[i] - mean - EMPHASIS * (samples[i - 1] - mean)) * fbank->window[i];
}

bool fbank_compute(const Fbank *fbank, const float *samples, int frames, float *out, Error *error) {
  Transform *transform = transform_create(&fbank->bank);
  if (!transform) return FAIL_MEMORY(error);
  float frame[POINTS] = {0};
  for (; frames > 0; frames--, samples += FBANK_HOP) {
    prepare_frame(fbank, samples, frame);
    transform_frame(transform, &fbank->bank, frame, out);
    for (int band = 0; band < fbank->bank.bands; band++, out++)
      *out = logf(*out < FLT_EPSILON ? FLT_EPSILON : *out);
  }
  free(transform);
  return true;
}
