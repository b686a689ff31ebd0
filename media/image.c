#include "media/image.h"

#include "base/text.h"
#include "media/image_formats.h"

#include <stdlib.h>

enum { MAX_FILE_BYTES = 1 << 30, BLOCK_BYTES = 1 << 16 };

typedef enum { FORMAT_OTHER, FORMAT_JPEG, FORMAT_PNG } ImageFormat;

static ImageFormat format_of(Slice file) {
  return slice_has_at(file, 0, "\xFF\xD8\xFF") ? FORMAT_JPEG
         : slice_has_at(file, 0, "\x89PNG")    ? FORMAT_PNG
                                               : FORMAT_OTHER;
}

// Browsers and phones save these, often under the name of a JPEG.
static bool refuse_format(Slice file, Error *error) {
  static const struct {
    size_t at;
    const char *mark, *name;
  } KNOWN[] = {{8, "WEBP", "WebP"},
               {4, "ftyphei", "HEIC"},
               {4, "ftypavi", "AVIF"},
               {0, "GIF8", "GIF"},
               {0, "II*", "TIFF"}};
  if (!file.length) return FAIL(error, "the file is empty");
  for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++)
    if (slice_has_at(file, KNOWN[i].at, KNOWN[i].mark))
      return FAIL(error, "this image is in %s format; xfrun reads JPEG and PNG", KNOWN[i].name);
  return FAIL(error, "not a JPEG or PNG image");
}

bool image_allocate(Image *image, uint32_t width, uint32_t height, int bytes, Error *error) {
  if (width > MAX_IMAGE_SIDE || height > MAX_IMAGE_SIDE ||
      (uint64_t)width * height > MAX_IMAGE_PIXELS)
    return FAIL(error, "%u x %u pixels are too many: the limit is %d on a side and %d in all",
                width, height, MAX_IMAGE_SIDE, MAX_IMAGE_PIXELS);
  *image = (Image){calloc((size_t)width * height + 1, (size_t)bytes), (int)width, (int)height};
  return image->pixels || FAIL_MEMORY(error);
}

// From 5 on, the stored rows are the upright columns.
static bool turn_upright(Image *image, int orientation, Error *error) {
  bool swaps = orientation >= 5;
  bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  size_t width = (size_t)image->width, height = (size_t)image->height;
  Image turned;
  if (!image_allocate(&turned, swaps ? height : width, swaps ? width : height, 3, error))
    return false;
  for (size_t y = 0; y < height; y++)
    for (size_t x = 0; x < width; x++) {
      size_t across = from_right ? width - 1 - x : x, down = from_bottom ? height - 1 - y : y;
      size_t to = swaps ? across * height + down : down * width + across;
      memcpy(turned.pixels + 3 * to, image->pixels + 3 * (y * width + x), 3);
    }
  free(image->pixels);
  *image = turned;
  return true;
}

static bool decode(Slice content, AlphaRule rule, Image *image, Error *error) {
  Bytes file = {(const uint8_t *)content.bytes, content.length};
  ImageFormat format = format_of(content);
  int orientation = 1;
  bool ok = format == FORMAT_JPEG  ? jpeg_decode(file, image, &orientation, error)
            : format == FORMAT_PNG ? png_decode(file, rule, image, &orientation, error)
                                   : refuse_format(content, error);
  return ok && (orientation == 1 || turn_upright(image, orientation, error));
}

// It stops early in a file that is no image.
static bool read_all(const MediaFile *file, Text *content, Error *error) {
  for (int64_t count = BLOCK_BYTES; count == BLOCK_BYTES;) {
    if (file->size > MAX_FILE_BYTES || content->length > MAX_FILE_BYTES)
      return FAIL(error, "the file is larger than 1 GiB");
    if (!text_reserve(content, BLOCK_BYTES, error)) return false;
    count = media_read(file, (int64_t)content->length, content->bytes + content->length,
                       BLOCK_BYTES, error);
    if (count < 0) return false;
    content->length += (size_t)count;
    if (format_of(text_slice(content)) == FORMAT_OTHER) break;
  }
  return true;
}

bool image_read(MediaSource source, AlphaRule rule, Image *image, Error *error) {
  MediaFile file;
  Text content = {0};
  bool ok = media_open(&file, source, error) && read_all(&file, &content, error) &&
            decode(text_slice(&content), rule, image, error);
  media_close(&file);
  free(content.bytes);
  return ok;
}
