// libFuzzer target: a recording, from its container to features and the places of sound in them.
#include "media/activity.h"
#include "media/log_mel.h"

#include <math.h>
#include <stdlib.h>

enum { BANDS = 80, WINDOW = 20, MOST_SECONDS = 2 };

// libsndfile 1.2 loses what libvorbis allocated for a header that then turns out to be damaged.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
const char *__lsan_default_suppressions(void);
// NOLINTNEXTLINE(bugprone-reserved-identifier)
const char *__lsan_default_suppressions(void) { return "leak:libvorbis"; }

static void check_features(const LogMel *mel) {
  float features[WINDOW * BANDS], lifts[WINDOW];
  uint8_t activity[WINDOW];
  Error error;
  int64_t first = mel->frames - WINDOW / 2;
  if (!log_mel_read(mel, first, WINDOW, 0, NULL, features, &error) ||
      !activity_find(features, WINDOW, BANDS, log_mel_top(mel), activity, lifts, &error) ||
      !log_mel_read(mel, first, WINDOW, 0, lifts, features, &error))
    abort();
  for (int i = 0; i < WINDOW * BANDS; i++)
    if (!isfinite(features[i])) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Error error;
  Audio *audio = audio_open((MediaSource){NULL, {data, size}}, LOG_MEL_RATE, &error);
  if (!audio) return 0;
  audio_limit(audio, MOST_SECONDS, LOG_MEL_RATE);
  LogMel mel;
  if (log_mel_compute(&mel, audio, BANDS, WINDOW, 1, &error)) check_features(&mel);
  log_mel_free(&mel);
  audio_close(audio);
  return 0;
}
