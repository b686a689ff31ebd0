// What a sentence-transformers folder adds to an encoder: pooling, a dense layer, normalisation
// and a limit on the input's length.
#pragma once

#include "engine/model/model.h"
#include "weights/checkpoint/folder.h"

// Changes nothing if the folder has no modules.json.
bool sentence_modules_read(Model *, const Folder *, Error *);
// Whether the folder has such modules, and they pool. That makes a decoder an embedding model.
bool sentence_modules_pool(const Folder *);
