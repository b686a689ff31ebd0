// A recording as one channel at the rate that a model wants, a block at a time.
#pragma once

#include "media/file.h"

typedef struct Audio Audio;

// Plain WAV from a pipe is read as it comes. Any other format needs its end first, so it passes
// through a temporary file. The source must outlive the result.
Audio *audio_open(MediaSource, int rate, Error *);
// The same for samples that are at that rate already.
Audio *audio_of_samples(const float *samples, size_t count, Error *);
void audio_close(Audio *);
// Whether it is read from a pipe as it comes.
bool audio_is_live(const Audio *);
// From here on, the second of two channels is inverted wherever it would cancel the first.
void audio_mend_polarity(Audio *);
// Before any reading, keeps only the seconds from `start` to `end`, or to the recording's own end
// if that comes first. The source must be a file.
bool audio_choose_part(Audio *, double start, double end, Error *);
// Reading then fails past so many seconds; 0 is no limit.
void audio_limit(Audio *, int64_t seconds, int rate);

// Gives samples from -1 to 1, and fewer than `wanted` only at the end. A recording that is cut off
// or damaged fails where that shows.
bool audio_read(Audio *, float *samples, int wanted, int *count, Error *);
