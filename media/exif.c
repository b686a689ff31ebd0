#include "media/image_formats.h"

#include <string.h>

enum { TAG_ORIENTATION = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4, ENTRY_BYTES = 12 };

// 0 past the end.
static uint32_t number_at(Bytes tiff, size_t at, size_t size) {
  if (at > tiff.size || size > tiff.size - at) return 0;
  uint32_t value = 0;
  for (size_t i = 0; i < size; i++)
    value = value << 8 | tiff.data[at + (tiff.data[0] == 'M' ? i : size - 1 - i)];
  return value;
}

int exif_orientation(Bytes tiff) {
  if (tiff.size < 8 || (memcmp(tiff.data, "II*", 4) != 0 && memcmp(tiff.data, "MM\0*", 4) != 0))
    return 1;
  size_t directory = number_at(tiff, 4, 4);
  for (size_t i = 0, count = number_at(tiff, directory, 2); i < count; i++) {
    size_t entry = directory + 2 + i * ENTRY_BYTES;
    if (number_at(tiff, entry, 2) != TAG_ORIENTATION) continue;
    uint32_t type = number_at(tiff, entry + 2, 2);
    uint32_t value = number_at(tiff, entry + 8, type == TYPE_LONG ? 4 : 2);
    return (type == TYPE_SHORT || type == TYPE_LONG) && value >= 1 && value <= 8 ? (int)value : 1;
  }
  return 1;
}
