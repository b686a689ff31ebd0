// What wav2vec2 has in place of a tokenizer.
#pragma once

#include "engine/model/model.h"
#include "weights/checkpoint/folder.h"

// Reads the names of the units, and how samples are prepared. The description must be set.
bool wav2vec2_read_processor(Model *, const Folder *, Error *);
