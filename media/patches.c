// Resizing gives Pillow's bytes, since models were trained on those: the filter widens as the image
// shrinks, its weights have 22 binary places, and each direction is rounded to bytes in its turn.
#include "media/patches.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum { PLACES = 22, HALF = 1 << (PLACES - 1) };

static double sinc(double x) { return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x); }

static int filter_reach(ImageFilter filter) {
  return filter == FILTER_LANCZOS ? 3 : filter == FILTER_BICUBIC ? 2 : 1;
}

static double filter_at(ImageFilter filter, double x) {
  x = fabs(x);
  if (x >= filter_reach(filter)) return 0;
  if (filter == FILTER_LANCZOS) return sinc(x) * sinc(x / 3);
  if (filter != FILTER_BICUBIC) return 1 - x;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

// For each pixel that is kept along one direction, the source pixels that make it.
typedef struct {
  int first, count;
} Reach;

typedef struct {
  Reach *reaches;
  int32_t *weights;  // `stride` for each
  size_t stride;
} Axis;

// `size` pixels become `resized`, of which the middle `kept` are wanted.
static bool plan_axis(ImageFilter filter, int size, int64_t resized, int kept, Axis *axis) {
  double step = (double)size / (double)resized, spread = fmax(step, 1);
  double reach = filter_reach(filter) * spread;
  int64_t skipped = (resized - kept) / 2;
  axis->stride = 2 * (size_t)ceil(reach) + 1;
  axis->reaches = calloc((size_t)kept, sizeof *axis->reaches);
  axis->weights = calloc((size_t)kept * axis->stride, sizeof *axis->weights);
  if (!axis->reaches || !axis->weights) return false;
  for (int i = 0; i < kept; i++) {
    double centre = ((double)(skipped + i) + 0.5) * step, sum = 0;
    int first = MAX((int)(centre - reach + 0.5), 0), end = MIN((int)(centre + reach + 0.5), size);
    axis->reaches[i] = (Reach){first, end - first};
    for (int x = first; x < end; x++) sum += filter_at(filter, (x - centre + 0.5) * (1 / spread));
    for (int x = first; x < end; x++)
      axis->weights[i * axis->stride + (size_t)(x - first)] = (int32_t)lround(
          filter_at(filter, (x - centre + 0.5) * (1 / spread)) / sum * (1 << PLACES));
  }
  return true;
}

static uint8_t to_byte(int32_t sum) { return sum < 0 ? 0 : (uint8_t)MIN(sum >> PLACES, 255); }

static void resize_row(const Axis *axis, const uint8_t *in, uint8_t *out, size_t width) {
  for (size_t x = 0; x < width; x++) {
    const int32_t *weights = axis->weights + x * axis->stride;
    const uint8_t *pixel = in + 3 * (size_t)axis->reaches[x].first;
    int32_t red = HALF, green = HALF, blue = HALF;
    for (int i = 0; i < axis->reaches[x].count; i++, pixel += 3) {
      red += pixel[0] * weights[i];
      green += pixel[1] * weights[i];
      blue += pixel[2] * weights[i];
    }
    out[3 * x] = to_byte(red), out[3 * x + 1] = to_byte(green), out[3 * x + 2] = to_byte(blue);
  }
}

static void blend_rows(const Axis *axis, int y, const uint8_t *rows, size_t bytes, int32_t *sums,
                       uint8_t *out) {
  for (size_t i = 0; i < bytes; i++) sums[i] = HALF;
  for (int row = 0; row < axis->reaches[y].count; row++) {
    const uint8_t *in = rows + (size_t)(axis->reaches[y].first + row) * bytes;
    int32_t weight = axis->weights[y * axis->stride + (size_t)row];
#pragma omp simd
    for (size_t i = 0; i < bytes; i++) sums[i] += in[i] * weight;
  }
  for (size_t i = 0; i < bytes; i++) out[i] = to_byte(sums[i]);
}

// Grey is ITU-R 601's luma. Pixels past the last whole patch are left out.
static void scatter_row(const ImageSpec *spec, int y, const uint8_t *row, uint8_t *patches) {
  size_t side = (size_t)spec->patch, across = (size_t)spec->width / side, area = side * side;
  uint8_t *out = patches + y / side * across * spec->channels * area + y % side * side;
  for (size_t patch = 0; patch < across; patch++, out += spec->channels * area)
    for (size_t x = 0; x < side; x++, row += 3) {
      uint8_t red = row[0], green = row[1], blue = row[2];
      if (spec->channels == 1)
        out[x] = (uint8_t)((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16);
      else
        out[x] = red, out[area + x] = green, out[2 * area + x] = blue;
    }
}

static int64_t resized_side(const ImageSpec *spec, const Image *image, int side, int fixed) {
  if (spec->filter == FILTER_NONE) return side;
  if (!spec->shorter_side) return fixed;
  return (int64_t)spec->shorter_side * side / MIN(image->width, image->height);
}

static bool resize(const ImageSpec *spec, const Image *image, const Axis *across, const Axis *down,
                   bool height_first, uint8_t *patches) {
  size_t given = 3 * (size_t)image->width, kept = 3 * (size_t)spec->width;
  uint8_t *between = height_first ? malloc(given) : calloc((size_t)image->height, kept);
  uint8_t *row = calloc(kept, 1);
  int32_t *sums = calloc(MAX(given, kept), sizeof *sums);
  bool ok = between && row && sums;
  for (size_t y = 0; ok && !height_first && y < (size_t)image->height; y++)
    resize_row(across, image->pixels + y * given, between + y * kept, (size_t)spec->width);
  for (int y = 0; ok && y < spec->height / spec->patch * spec->patch; y++) {
    if (height_first) {
      blend_rows(down, y, image->pixels, given, sums, between);
      resize_row(across, between, row, (size_t)spec->width);
    } else {
      blend_rows(down, y, between, kept, sums, row);
    }
    scatter_row(spec, y, row, patches);
  }
  free(between);
  free(row);
  free(sums);
  return ok;
}

bool patches_cut(const ImageSpec *spec, const Image *image, uint8_t *patches, Error *error) {
  if (spec->filter == FILTER_NONE && (image->width != spec->width || image->height != spec->height))
    return FAIL(error, "the model resizes nothing, and takes %d x %d pixels, not %d x %d",
                spec->width, spec->height, image->width, image->height);
  int64_t width = resized_side(spec, image, image->width, spec->resized_width);
  int64_t height = resized_side(spec, image, image->height, spec->resized_height);
  // This order is Pillow 13's. Older versions nearly always take the width first.
  bool height_first = image->height - height > MAX(2 * (image->width - width), 0);
  Axis across = {0}, down = {0};
  bool ok = plan_axis(spec->filter, image->width, width, spec->width, &across) &&
            plan_axis(spec->filter, image->height, height, spec->height, &down) &&
            resize(spec, image, &across, &down, height_first, patches);
  free(across.reaches), free(across.weights);
  free(down.reaches), free(down.weights);
  return ok || FAIL_MEMORY(error);
}
