#include "cli/bench/speech.h"

#include "base/machine.h"
#include "media/log_mel.h"
#include "tasks/speech/whisper_settings.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_THREADS = 16 };  // as when transcribing

static int window_frames(const ModelSpec *spec) {
  return spec->encoder.max_positions * FRAMES_A_POSITION;
}
static size_t window_samples(const ModelSpec *spec) {
  return (size_t)window_frames(spec) * LOG_MEL_HOP;
}
static size_t window_features(const ModelSpec *spec) {
  return (size_t)window_frames(spec) * (size_t)spec->speech.bands;
}

double speech_seconds(const ModelSpec *spec, int rows) {
  return (double)rows * window_frames(spec) / FRAMES_A_SECOND;
}

bool windows_make(Windows *w, const Trial *trial, int rows, Error *error) {
  const ModelSpec *spec = &trial->model->spec;
  size_t count = (size_t)rows * window_samples(spec);
  if (2 * count * sizeof(float) > machine_free_memory()) return FAIL_MEMORY(error);
  *w = (Windows){spec, rows, MIN(trial->threads ? trial->threads : machine_threads(), MOST_THREADS),
                 calloc(count, sizeof(float)),
                 calloc((size_t)rows * window_features(spec), sizeof(float))};
  if (!w->samples || !w->features) return FAIL_MEMORY(error);
  uint64_t state = trial->seed;
  for (size_t i = 0; i < count; i++) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    w->samples[i] = (float)(int32_t)(state >> 32) * 0x1p-33F;
  }
  return true;
}

void windows_free(Windows *w) {
  free(w->samples);
  free(w->features);
}

static bool analyse(const Windows *w, int row, Request *request, Error *error) {
  const ModelSpec *spec = w->spec;
  float *features = w->features + (size_t)row * window_features(spec);
  Audio *audio = audio_of_samples(w->samples + (size_t)row * window_samples(spec),
                                  window_samples(spec), error);
  LogMel mel = {0};
  bool ok = audio &&
            log_mel_compute(&mel, audio, spec->speech.bands, window_frames(spec),
                            w->rows > 1 ? 1 : w->threads, error) &&
            log_mel_read(&mel, 0, window_frames(spec), 0, NULL, features, error);
  log_mel_free(&mel);
  audio_close(audio);
  request->input = (IdList){0};
  request->features = (Features){features, spec->encoder.max_positions, model_feature_width(spec)};
  return ok;
}

bool windows_analyse(const Windows *w, int first, int end, Request *requests, Error *error) {
  // Inside a region of one thread, OpenMP would start new threads for the one within.
  if (w->rows == 1) return analyse(w, 0, requests, error);
  bool ok = true;
#pragma omp parallel for schedule(dynamic) num_threads(w->threads) reduction(&& : ok)
  for (int row = first; row < end; row++) ok = ok && analyse(w, row, &requests[row], &(Error){0});
  return ok || FAIL_MEMORY(error);
}

void speech_adapt_settings(const SpeechSpec *speech, Settings *settings) {
  settings->speech = whisper_rules(speech, &(WhisperWishes){speech->first_language_id}, false);
  settings->min_tokens += settings->speech.opening_count;
  settings->max_tokens += settings->speech.opening_count;
}
