#include "weights/lightseq/lightseq.h"

#include "weights/lightseq/source.h"

typedef struct {
  Source base;
  const Catalog *catalog;
} Hdf5Source;

bool lightseq_hdf5_recognise(const Catalog *catalog) {
  return catalog_has_group(catalog, PART_NAMES[PART_SOURCE]) ||
         catalog_has_group(catalog, PART_NAMES[PART_SETTINGS]);
}

static bool find(Source *base, Place place, const char *name, Array *array, Error *error) {
  (void)error;
  const Dataset *found = catalog_find(((Hdf5Source *)base)->catalog, value_path(place, name).text);
  *array = found ? found->array : (Array){0};
  return true;
}

// Exporters write unused tensors with no elements.
static bool has(const Catalog *catalog, const char *path) {
  const Dataset *dataset = catalog_find(catalog, path);
  return dataset && dataset->array.count > 0;
}

static Schema schema_of(const Catalog *catalog) {
  if (catalog_has_group(catalog, PART_NAMES[PART_TARGET]) ||
      catalog_has_group(catalog, PART_NAMES[PART_DECODER])) {
    if (has(catalog, "trg_embedding/lm_head")) return SCHEMA_MT5;
    if (has(catalog, "model_conf/max_step")) return SCHEMA_T5;
    return has(catalog, "model_conf/expert_num_encoder") ? SCHEMA_MOE : SCHEMA_TRANSFORMER;
  }
  if (catalog_has_group(catalog, "decoder_layers")) return SCHEMA_LLAMA;
  if (has(catalog, "src_embedding/crf_transitions")) return SCHEMA_BERT_CRF;
  if (has(catalog, "src_embedding/conv_weight")) return SCHEMA_VIT;
  return has(catalog, "model_conf/eos_id") ? SCHEMA_GPT : SCHEMA_BERT;
}

bool lightseq_hdf5_read(Model *model, const Catalog *catalog, Error *error) {
  Hdf5Source file = {{.format = "LightSeq HDF5", .schema = schema_of(catalog), .find = find},
                     catalog};
  Source *source = &file.base;
  const char *range = source_has_two_stacks(source) ? "trg_embedding/emb_clip_max"
                      : source->schema == SCHEMA_VIT
                          ? "encoder_stack/0/multihead_project_kernel_qkv_clip_max"
                          : "src_embedding/emb_clip_max";
  source->quantized = has(catalog, range);
  int most = catalog->count;
  return source_integer(source, "n_encoder_stack", 0, most, &source->layers[PART_ENCODER], error) &&
         source_integer(source, "n_decoder_stack", 0, most, &source->layers[PART_DECODER], error) &&
         source_describe(source, model, error) && source_add_tensors(source, model, error);
}
