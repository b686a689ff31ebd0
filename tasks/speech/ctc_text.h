// From the units of a model of CTC to a transcript's text, words and segments.
#pragma once

#include "tasks/speech/transcript.h"

// Adds a unit. One that `opens` a piece also begins a word, in a script that has spaces.
bool ctc_write(Transcript *, const Model *, int32_t unit, bool opens, Error *);

// Times a unit that has been written: the bytes [first, last) of the text.
bool ctc_time(Transcript *, TimedText unit, Error *);
// Once all have been timed.
bool ctc_make_segments(Transcript *, Error *);
