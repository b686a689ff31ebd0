// Whisper's features: the logarithms of mel bands, a frame every 10 ms.
//
// They are floored at 80 dB under the loudest value of the whole recording, so none is known before
// all have been computed. Those of a long recording wait in a temporary file.
#pragma once

#include "media/audio.h"

enum { LOG_MEL_RATE = 16000, LOG_MEL_HOP = 160, FRAMES_A_SECOND = LOG_MEL_RATE / LOG_MEL_HOP };

typedef struct {
  int bands;
  int64_t samples;
  // A recording shorter than a window is padded with silence to that many frames.
  int64_t frames;
  float loudest;
  float *held;  // the first frames, before the floor; the file has the rest
  int held_frames;
  MediaFile rest;
} LogMel;

// Reads all of the audio. `window` counts frames. Free the result even if this fails.
bool log_mel_compute(LogMel *, Audio *, int bands, int window, int threads, Error *);
void log_mel_free(LogMel *);

// Writes [count][bands] features. Frames past the recording's own are all `padding`. `lifts` is
// NULL, or has for each frame the powers of ten by which it is made louder ahead of the floor.
bool log_mel_read(const LogMel *, int64_t first, int count, float padding, const float *lifts,
                  float *out, Error *);
// The value of every feature of silence.
float log_mel_silence(const LogMel *);
// The greatest feature of the recording.
float log_mel_top(const LogMel *);
