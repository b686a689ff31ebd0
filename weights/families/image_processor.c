#include "weights/families/image_processor.h"

#include "weights/checkpoint/config.h"

#include <string.h>

typedef struct {
  int height, width, shorter_side;
} Size;

// One number is a square.
static Size read_size(Config *config, const char *key, int fallback) {
  if (!json_is_object(config_get(config, key))) {
    int side = config_size(config, key, fallback);
    return (Size){side, side, 0};
  }
  Config inner = config_enter(config, config_get(config, key), key);
  Size size = {.shorter_side = config_size(&inner, "shortest_edge", 0)};
  config_refuse_if_set(&inner,
                       (const char *const[]){"longest_edge", "max_height", "max_width", NULL});
  if (!size.shorter_side) {
    size.height = config_size(&inner, "height", REQUIRED);
    size.width = config_size(&inner, "width", REQUIRED);
  }
  config_leave(config, &inner);
  return size;
}

// By Pillow's numbers for them.
static ImageFilter read_filter(Config *config, int fallback) {
  static const ImageFilter FILTERS[] = {FILTER_NONE, FILTER_LANCZOS, FILTER_BILINEAR,
                                        FILTER_BICUBIC};
  int number = config_count(config, "resample", fallback);
  if (number >= 1 && number <= 3) return FILTERS[number];
  config_refuse(config, "resample");
  return FILTER_NONE;
}

static void read_geometry(ImageSpec *image, Config *config, bool deit) {
  Size seen = {image->height, image->width, 0};
  if (config_flag(config, "do_resize", true)) {
    seen = read_size(config, "size", deit ? 256 : 224);
    image->filter = read_filter(config, deit ? 3 : 2);
    image->resized_height = seen.height;
    image->resized_width = seen.width;
    image->shorter_side = seen.shorter_side;
  }
  if (config_flag(config, "do_center_crop", deit)) seen = read_size(config, "crop_size", 224);
  if (seen.height != image->height || seen.width != image->width)
    config_fail(config, "size and crop_size do not give the %d x %d pixels that the model takes",
                image->width, image->height);
}

static double read_channel(Config *config, const char *key, int channel, int channels) {
  const json_t *list = config_get(config, key);
  if (!json_is_array(list)) return config_number(config, key, 0.5);
  const json_t *value = json_array_get(list, (size_t)channel);
  if (json_array_size(list) != (size_t)channels || !json_is_number(value))
    config_fail(config, "%s must have a number for each of the model's %d channels", key, channels);
  return json_number_value(value);
}

static void read_values(ImageSpec *image, Config *config) {
  bool rescales = config_flag(config, "do_rescale", true);
  bool normalizes = config_flag(config, "do_normalize", true);
  double white = 255 * (rescales ? config_positive(config, "rescale_factor", 1.0 / 255) : 1);
  for (int i = 0; i < image->channels; i++) {
    double mean = normalizes ? read_channel(config, "image_mean", i, image->channels) : 0;
    double deviation = normalizes ? read_channel(config, "image_std", i, image->channels) : 1;
    image->mean[i] = (float)(mean / white);
    image->deviation[i] = (float)(deviation / white);
  }
}

// Other classes have steps and defaults of their own.
static void read_processor(ImageSpec *image, Config *config) {
  const char *key = config_get(config, "image_processor_type") ? "image_processor_type"
                                                               : "feature_extractor_type";
  const char *class = config_string(config, key, "ViTImageProcessor");
  bool deit = strncmp(class, "DeiT", 4) == 0;
  if (!deit && strncmp(class, "ViTImage", 8) != 0 && strncmp(class, "ViTFeature", 10) != 0)
    config_refuse(config, key);
  config_refuse_if_set(config, (const char *const[]){"do_pad", NULL});
  read_geometry(image, config, deit);
  read_values(image, config);
}

bool image_processor_read(Model *model, const Folder *folder, Error *error) {
  Config config = config_open(folder, "preprocessor_config.json", error);
  if (!config.json && !config.failed) config = config_open(folder, "processor_config.json", error);
  json_t *nested = config_get(&config, "image_processor");
  if (!config.json && !config.failed)
    return FAIL(error,
                "preprocessor_config.json is missing, so nothing says how images are "
                "prepared; copy it from the model that this one was trained from");
  Config inner = config_enter(&config, nested ? nested : config.json, "image_processor");
  read_processor(&model->spec.image, &inner);
  config_leave(&config, &inner);
  return config_close(&config);
}
