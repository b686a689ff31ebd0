// Reads how a checkpoint's images are prepared, from the file of its image processor.
#pragma once

#include "engine/model/model.h"
#include "weights/checkpoint/folder.h"

// The family must have set the size that the model sees.
bool image_processor_read(Model *, const Folder *, Error *);
