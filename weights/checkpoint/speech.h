// Whisper's own keys in generation_config.json.
#pragma once

#include "engine/model/model.h"
#include "weights/checkpoint/config.h"

// Fills in the model's SpeechSpec, and takes out the keys that the usual search would refuse.
// `is_own` is false where config.json has to stand in for that file.
void speech_read(Model *, Config *, bool is_own);
