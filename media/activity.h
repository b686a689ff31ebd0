// Where in a recording something happens that could be speech.
//
// Speech comes in syllables, so in some band its level rises and falls again within a second.
// Silence, hum and steady noise do not, however loud they are. Music and clatter do, so this can
// only rule speech out.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef enum {
  ACTIVITY_NONE,
  ACTIVITY_FAINT,  // far under the loudest of the frames, as a breath is
  ACTIVITY_CLEAR,
} Activity;

// From [frames][bands] log-mel features, an Activity for each frame. `top` is the greatest feature
// of the whole recording. A voice that is far quieter counts as if it had been made louder, and
// `lifts` says for each frame by how many powers of ten.
bool activity_find(const float *features, int frames, int bands, float top, uint8_t *activity,
                   float *lifts, Error *);

// How many of the frames [first, end) reach this level. The range is cut to [0, frames).
int activity_count(const uint8_t *activity, int frames, int first, int end, Activity);

// Whether harmonics or formants stay in place for a tenth of a second anywhere in the frames. In
// clatter, wind and hiss none do. Tones and music pass for a voice.
bool activity_has_voice(const float *features, int frames, int bands);
