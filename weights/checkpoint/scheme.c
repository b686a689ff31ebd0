// Reads a quantization_config.
#include "weights/checkpoint/quantized.h"

#include <string.h>
#include <strings.h>

// Fails unless the key is absent or one of the words, which have a space on each side.
static void expect_word(Config *config, const char *key, const char *words) {
  const char *word = config_string(config, key, NULL);
  char spaced[64];
  snprintf(spaced, sizeof spaced, " %s ", word ? word : "");
  if (word && !strcasestr(words, spaced)) config_refuse(config, key);
}

static void expect_bits(Config *config, const char *key, bool eight_too) {
  int bits = config_size(config, key, 4);
  if (bits != 4 && !(bits == 8 && eight_too)) config_refuse(config, key);
}

static int group_size(Config *config) {
  return config_number(config, "group_size", -1) == -1 ? 0 : config_size(config, "group_size", 0);
}

static void read_block(Config *config, const char *key, Scheme *scheme) {
  const json_t *block = config_get(config, key);
  if (!block) return;
  scheme->block_rows = config_whole(config, json_array_get(block, 0), key, 1, 1 << 24);
  scheme->block_columns = config_whole(config, json_array_get(block, 1), key, 1, 1 << 24);
}

static Scheme read_awq(Config *config) {
  expect_bits(config, "bits", false);
  expect_word(config, "version", " gemm ");
  expect_word(config, "format", " gemm ");
  if (strcasecmp(config_string(config, "backend", ""), "llm-awq") == 0)
    config_refuse(config, "backend");
  if (!config_flag(config, "zero_point", true)) config_refuse(config, "zero_point");
  return (Scheme){SCHEME_AWQ, .block_columns = group_size(config)};
}

static Scheme read_gptq(Config *config) {
  static const char *const UNIMPLEMENTED[] = {"is_marlin_format", "adapter", "rotation", NULL};
  config_refuse_if_set(config, UNIMPLEMENTED);
  expect_bits(config, "bits", true);
  expect_word(config, "checkpoint_format", " gptq gptq_v2 ");
  expect_word(config, "format", " gptq gptq_v2 ");
  const char *format =
      config_string(config, "checkpoint_format", config_string(config, "format", "gptq"));
  return (Scheme){SCHEME_GPTQ, strcasecmp(format, "gptq") == 0, 0, group_size(config)};
}

static void read_weights(Config *weights, Scheme *scheme) {
  expect_bits(weights, "num_bits", true);
  expect_word(weights, "strategy", " tensor channel group block ");
  bool is_float = strcmp(config_string(weights, "type", "int"), "float") == 0;
  if (is_float && config_size(weights, "num_bits", 8) != 8)
    config_fail(weights, "xfrun does not implement 4-bit floats (NVFP4 or MXFP4)");
  if (!json_is_boolean(config_get(weights, "actorder")))
    expect_word(weights, "actorder", " weight static group dynamic ");
  if (group_size(weights)) scheme->block_columns = group_size(weights);
  read_block(weights, "block_structure", scheme);
}

static Scheme read_compressed_tensors(Config *config) {
  static const char *const UNIMPLEMENTED[] = {"transform_config", NULL};
  config_refuse_if_set(config, UNIMPLEMENTED);
  expect_word(config, "format",
              " pack-quantized int-quantized float-quantized naive-quantized mixed-precision ");
  Config sparsity = config_enter(config, config_get(config, "sparsity_config"), "sparsity_config");
  expect_word(&sparsity, "format", " dense ");
  config_leave(config, &sparsity);
  Scheme scheme = {SCHEME_SCALED};
  const char *name;
  json_t *group;
  json_object_foreach(config_get(config, "config_groups"), name, group) {
    json_t *settings = json_object_get(group, "weights");
    Config weights = config_enter(config, json_is_null(settings) ? NULL : settings, name);
    read_weights(&weights, &scheme);
    config_leave(config, &weights);
  }
  return scheme;
}

Scheme quantized_scheme(Config *outer) {
  const char *key = "quantization_config";
  Config config = config_enter(outer, config_get(outer, key), key);
  const char *method = config_string(&config, "quant_method", "");
  Scheme scheme = {SCHEME_NONE};
  if (strcmp(method, "awq") == 0) {
    scheme = read_awq(&config);
  } else if (strcmp(method, "gptq") == 0) {
    scheme = read_gptq(&config);
  } else if (strcmp(method, "compressed-tensors") == 0) {
    scheme = read_compressed_tensors(&config);
  } else if (strcmp(method, "fp8") == 0 || strcmp(method, "fbgemm_fp8") == 0) {
    scheme.kind = SCHEME_SCALED;
    read_block(&config, "weight_block_size", &scheme);
  } else if (json_object_size(config.json)) {
    config_fail(&config,
                "xfrun does not implement quantization_config's quant_method '%.60s'; it has awq, "
                "gptq, compressed-tensors and fp8",
                method);
  }
  config_leave(outer, &config);
  return scheme;
}
