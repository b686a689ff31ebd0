// How an image becomes the input of an encoder. It is resized, its middle is cut out, and each
// square patch of that is one token, after a class token.
#pragma once

enum { MAX_CHANNELS = 3, MAX_MODEL_SIDE = 4096 };
enum { TOKEN_CLASS, TOKEN_PATCH, IMAGE_VOCABULARY };

typedef enum { FILTER_NONE, FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LANCZOS } ImageFilter;

typedef struct {
  int patch;           // its side in pixels; 0: the model reads no images
  int channels;        // 1 or 3
  int height, width;   // of the middle that the model sees
  ImageFilter filter;  // FILTER_NONE: an image is not resized, and must have that size
  int resized_height, resized_width;
  int shorter_side;  // in place of those two: the image keeps its proportions
  // The model sees (byte / 255 - mean) / deviation.
  float mean[MAX_CHANNELS], deviation[MAX_CHANNELS];
} ImageSpec;

static inline int image_patch_count(const ImageSpec *spec) {
  return (spec->height / spec->patch) * (spec->width / spec->patch);
}

// A patch's bytes are ordered by channel, then row, then column.
static inline int image_patch_bytes(const ImageSpec *spec) {
  return spec->channels * spec->patch * spec->patch;
}
