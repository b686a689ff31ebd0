// What a job's options come to for Whisper: the search, the prompt and the languages.
#pragma once

#include "tasks/job.h"

typedef struct {
  int32_t language_id;  // LIKELIEST_LANGUAGE until it is known
  bool translates;
  Tokens hint;
} WhisperWishes;

// Free the hint even if this fails.
bool whisper_read_wishes(const Job *, WhisperWishes *, Error *);
bool whisper_check(Job *, Error *);

// The search over one window, and what follows its start token. With `only_language` it ends after
// naming that, and takes no hint, which would sway it.
typedef struct {
  bool timed, only_language;
  float temperature;  // 0: as the job says
} WhisperTry;

bool whisper_prepare(const Job *, const WhisperWishes *, WhisperTry, Settings *, Tokens *prompt,
                     Error *);

SpeechRules whisper_rules(const SpeechSpec *, const WhisperWishes *, bool timed);
const char *whisper_language_code(const SpeechSpec *, int32_t id);
