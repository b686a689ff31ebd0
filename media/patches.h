// An image as a model takes it: resized, cut to size and divided into patches of bytes.
#pragma once

#include "engine/model/image.h"
#include "media/image.h"

// `patches` has room for image_patch_count() times image_patch_bytes().
bool patches_cut(const ImageSpec *, const Image *, uint8_t *patches, Error *);
