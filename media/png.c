// PNG through libpng, which reports a failure by jumping out of its own calls.
#include "media/image_formats.h"

#include <png.h>
#include <string.h>

static void give_up(png_structp png, const char *message) {
  (void)FAIL((Error *)png_get_error_ptr(png), "cannot decode this PNG: %s", message);
  png_longjmp(png, 1);
}

// Warnings are about chunks that hold no pixels, such as a colour profile.
static void ignore_warning(png_structp png, const char *message) { (void)png, (void)message; }

static void take_bytes(png_structp png, uint8_t *out, size_t count) {
  Bytes *rest = png_get_io_ptr(png);
  if (count > rest->size) png_error(png, "the file is cut off");
  memcpy(out, rest->data, count);
  *rest = (Bytes){rest->data + count, rest->size - count};
}

static void remove_alpha(Image *image, AlphaRule rule) {
  uint8_t *pixels = image->pixels;
  for (size_t i = 0; i < (size_t)image->width * (size_t)image->height; i++) {
    int alpha = rule == ALPHA_IGNORED ? 255 : pixels[4 * i + 3];
    for (size_t c = 0; c < 3; c++)
      pixels[3 * i + c] = (uint8_t)((pixels[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255);
  }
}

static bool decode(png_structp png, png_infop info, AlphaRule rule, Image *image,
                   int *orientation) {
  if (setjmp(png_jmpbuf(png))) return false;
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  // Text and profiles are of no use here, and may unpack to any size.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (const uint8_t *)"iCCP\0iTXt\0zTXt", 3);
  png_read_info(png, info);
  bool has_alpha = png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA ||
                   png_get_valid(png, info, PNG_INFO_tRNS);
  if (!image_allocate(image, png_get_image_width(png, info), png_get_image_height(png, info),
                      has_alpha ? 4 : 3, png_get_error_ptr(png)))
    return false;
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  size_t stride = (size_t)image->width * (has_alpha ? 4 : 3);
  if (png_get_rowbytes(png, info) != stride) png_error(png, "its kind of pixel is unknown");
  for (int pass = 0; pass < passes; pass++)
    for (size_t row = 0; row < (size_t)image->height; row++)
      png_read_row(png, image->pixels + row * stride, NULL);
  png_read_end(png, info);
  if (has_alpha) remove_alpha(image, rule);
  uint8_t *exif;
  png_uint_32 size;
  if (png_get_eXIf_1(png, info, &size, &exif)) *orientation = exif_orientation((Bytes){exif, size});
  return true;
}

bool png_decode(Bytes file, AlphaRule rule, Image *image, int *orientation, Error *error) {
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, give_up, ignore_warning);
  png_infop info = png_create_info_struct(png);
  png_set_read_fn(png, &file, take_bytes);
  bool ok = info ? decode(png, info, rule, image, orientation) : FAIL_MEMORY(error);
  png_destroy_read_struct(&png, &info, NULL);
  return ok;
}
