// A speech model's cell: each row is one window of samples, and its time includes the features.
#pragma once

#include "cli/bench/cell.h"

enum { SPEECH_OUT_LEN = 100 };  // about what 30 seconds of English come to

typedef struct {
  const ModelSpec *spec;
  int rows, threads;
  float *samples, *features;
} Windows;

static inline bool bench_hears(const Model *model) {
  return model->spec.encoder.input == INPUT_AUDIO;
}
double speech_seconds(const ModelSpec *, int rows);

// Seeded noise. Free the windows even if this fails.
bool windows_make(Windows *, const Trial *, int rows, Error *);
void windows_free(Windows *);
// Computes the features, and makes them the requests' inputs.
bool windows_analyse(const Windows *, int first, int end, Request *, Error *);

// As for transcribing the first language without times. The opening comes on top of the lengths.
void speech_adapt_settings(const SpeechSpec *, Settings *);
