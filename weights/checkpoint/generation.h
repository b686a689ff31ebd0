// A checkpoint's search defaults and tasks, from transformers' generation settings.
#pragma once

#include "engine/model/model.h"
#include "weights/checkpoint/config.h"

// Reads generation_config.json, or if there is none the same keys of `config`; then the tasks of
// `config`. The model's description must be set. A failure is left in `config`.
void generation_read(Model *, const Folder *, Config *config);
