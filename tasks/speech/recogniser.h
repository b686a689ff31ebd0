// What differs between the kinds of speech model. A recogniser turns a recording into calls, and
// their ends into a transcript.
#pragma once

#include "media/audio.h"
#include "tasks/speech/transcript.h"
#include "tasks/task.h"

// The state of a task that transcribes.
typedef struct {
  Task *task;
  const struct Recogniser *recogniser;
  // It may be read until the task ends, but bytes and samples that the caller gave only in `begin`.
  Audio *audio;
  int threads;  // that `begin` may use
  Transcript transcript;
  void *own;  // the recogniser's; starts zeroed
} Hearing;

// A recogniser keeps usage.seconds and usage.seconds_done up to date.
typedef struct Recogniser {
  int rate;     // of the samples that it takes
  size_t size;  // of Hearing.own
  // These are as in a TaskKind.
  bool (*check)(Job *, Error *);
  bool (*begin)(Hearing *, Error *);
  bool (*resume)(Hearing *, Call *, Error *);
  void (*end)(Hearing *);
} Recogniser;

extern const Recogniser WHISPER, CTC;
