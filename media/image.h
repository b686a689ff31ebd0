// JPEG and PNG files to upright RGB pixels.
#pragma once

#include "media/file.h"

enum { MAX_IMAGE_SIDE = 65535, MAX_IMAGE_PIXELS = 1 << 27 };

// Starts zeroed. The caller frees `pixels`, even after a failure.
typedef struct {
  uint8_t *pixels;  // rows of R, G, B
  int width, height;
} Image;

// What becomes of transparent pixels. Under them a file may hold any colour, and often black.
typedef enum { ALPHA_ON_WHITE, ALPHA_IGNORED } AlphaRule;

// The format is told by the content. EXIF's orientation is applied; colour profiles are not.
bool image_read(MediaSource, AlphaRule, Image *, Error *);
