// What a model of Whisper's kind hears, and the tokens by which it is told what to do.
#pragma once

#include "engine/model/settings.h"

// Each of the encoder's positions is two frames, and each convolution reads three rows.
enum { FRAMES_A_POSITION = 2, CONVOLUTION_TAPS = 3, MAX_SPEECH_BANDS = 256 };

typedef struct {
  int bands;           // mel features in a frame
  int32_t untimed_id;  // asks for no times; all later ids are times, a position apart
  int32_t silence_id, hint_id;
  int latest_start;  // of a window's first segment, in positions
  // All 0 in a model for English alone.
  int32_t transcribe_id, translate_id, first_language_id;
  int language_count;
  int32_t language_id;     // that the model was tuned for; 0: none
  bool translates;         // unless it is told otherwise
  IdList alignment_heads;  // pairs of a decoder layer and a head, whose attention follows the words
} SpeechSpec;

struct Model;
// The sizes of the stacks must be in range already.
bool speech_check(const struct Model *, Error *);
