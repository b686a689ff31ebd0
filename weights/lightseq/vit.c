// What a LightSeq ViT has in place of a token table. The rest of it is a BERT.
#include "weights/lightseq/cut.h"

static const Place EMBEDDING = {PART_SOURCE, 0};

// The file has no rule for preparing images, so it gets that of Google's checkpoints.
bool source_describe_image(Source *source, ModelSpec *spec, Error *error) {
  int side = 0, patch = 0, bytes;
  if (!source_integer(source, "image_size", 1, MAX_MODEL_SIDE, &side, error) ||
      !source_integer(source, "patch_size", 1, side, &patch, error) ||
      !source_measure(source, EMBEDDING, "conv_weight", spec->encoder.width, &bytes, error))
    return false;
  int channels = bytes / (patch * patch);
  if (bytes % (patch * patch) || (channels != 1 && channels != 3))
    return FAIL(error, "src_embedding/conv_weight is not for patches of %d with 1 or 3 channels",
                patch);
  spec->image = (ImageSpec){patch,
                            channels,
                            side,
                            side,
                            FILTER_BILINEAR,
                            side,
                            side,
                            .mean = {0.5F, 0.5F, 0.5F},
                            {0.5F, 0.5F, 0.5F}};
  spec->pooling = POOL_FIRST;
  return spec->encoder.max_positions == 1 + image_patch_count(&spec->image) ||
         FAIL(error,
              "src_embedding/position_embedding has %d rows for %d patches and a class token",
              spec->encoder.max_positions, image_patch_count(&spec->image));
}

bool cut_add_patches(Mapper *m) {
  static const char *const ROWS[] = {[TOKEN_CLASS] = "cls_embedding", [TOKEN_PATCH] = "conv_bias"};
  int width = m->spec->width;
  float *table = cut_add_zeros(m, name_of("encoder.embedding"), IMAGE_VOCABULARY, width);
  for (size_t i = 0; table && i < IMAGE_VOCABULARY; i++) {
    Cut cut = cut_whole(EMBEDDING, ROWS[i], 1, width);
    Tensor row;
    if (!cut_take(m, &cut, &row)) return false;
    tensor_read_rows(&row, 0, 1, table + i * (size_t)width);
  }
  return table && cut_add(m,
                          cut_whole(EMBEDDING, "conv_weight", width,
                                    image_patch_bytes(&m->model->spec.image)),
                          name_of("encoder.patches.weight"));
}
