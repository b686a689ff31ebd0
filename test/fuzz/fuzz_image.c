// libFuzzer target: an image file, which is decoded, turned upright and cut into patches.
#include "media/patches.h"

#include <stdlib.h>

enum { MOST_PIXELS = 1 << 20 };  // resizing more finds nothing new

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ImageSpec spec = {3, size & 1 ? 1 : 3, 7, 6, FILTER_BILINEAR + size % 3, 9, 8, size & 2 ? 7 : 0};
  uint8_t patches[2 * 2 * 3 * 3 * 3];
  Image image = {0};
  Error error;
  if (image_read((MediaSource){NULL, {data, size}}, ALPHA_ON_WHITE, &image, &error) &&
      image.width * image.height <= MOST_PIXELS && !patches_cut(&spec, &image, patches, &error))
    abort();
  free(image.pixels);
  return 0;
}
