// What media/image.c and the decoders share.
#pragma once

#include "media/image.h"

// These give the pixels as stored, and set `*orientation` if the file has one.
bool jpeg_decode(Bytes, Image *, int *orientation, Error *);
bool png_decode(Bytes, AlphaRule, Image *, int *orientation, Error *);

// Refuses a size past the limits, or makes room for this many bytes a pixel.
bool image_allocate(Image *, uint32_t width, uint32_t height, int bytes, Error *);

// From 1 to 8, out of EXIF's TIFF structure; 1, which is upright, if that does not say.
int exif_orientation(Bytes);
