// A model's storage: its lists, and the memory and mappings that they point into.
#include "engine/model/model.h"

#include "base/list.h"
#include "base/names.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Block {
  struct Block *next;
  void *data;
  size_t mapped_size;  // 0 for heap memory
} Block;

typedef struct {
  const char *name;
  int index;
} NameEntry;

struct ModelStore {
  Block *blocks;
  void *tensor_names;  // a search tree of NameEntry, so that a file of many tensors loads quickly
};

Model *model_create(Error *error) {
  Model *model = calloc(1, sizeof *model);
  struct ModelStore *store = calloc(1, sizeof *store);
  if (!model || !store) {
    free(model);
    free(store);
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  *model = (Model){.format = "", .family = "", .search = settings_defaults(), .store = store};
  model->spec = (ModelSpec){.encoder.embedding_scale = 1,
                            .decoder.embedding_scale = 1,
                            .encoder.attention_scale = 1,
                            .decoder.attention_scale = 1,
                            .output_scale = 1,
                            .rotary_scale = 1,
                            .position_pad_id = -1,
                            .masked_id = -1,
                            .pooling = POOL_MEAN};
  return model;
}

static void keep_entry(void *entry) { (void)entry; }

void model_destroy(Model *model) {
  if (!model) return;
  tdestroy(model->store->tensor_names, keep_entry);
  for (Block *block = model->store->blocks, *next; block; block = next) {
    next = block->next;
    if (block->mapped_size)
      munmap(block->data, block->mapped_size);
    else
      free(block->data);
    free(block);
  }
  free(model->tensors);
  free(model->assets);
  free(model->presets);
  free(model->labels);
  free(model->warnings);
  free(model->store);
  free(model);
}

static bool own(Model *model, void *data, size_t mapped_size, Error *error) {
  Block *block = data ? malloc(sizeof *block) : NULL;
  if (!block) return FAIL_MEMORY(error);
  *block = (Block){model->store->blocks, data, mapped_size};
  model->store->blocks = block;
  return true;
}

void *model_allocate(Model *model, size_t bytes, Error *error) {
  void *data = calloc(1, bytes ? bytes : 1);
  if (own(model, data, 0, error)) return data;
  free(data);
  return NULL;
}

char *model_copy_string(Model *model, const char *text, Error *error) {
  size_t size = strlen(text) + 1;
  char *copy = model_allocate(model, size, error);
  return copy ? memcpy(copy, text, size) : NULL;
}

bool model_copy_ids(Model *model, const int32_t *ids, int count, IdList *copy, Error *error) {
  int32_t *data = model_allocate(model, (size_t)count * sizeof *ids, error);
  if (!data) return false;
  if (count) memcpy(data, ids, (size_t)count * sizeof *ids);
  *copy = (IdList){data, count};
  return true;
}

static const void *map_descriptor(Model *model, int file, size_t *size, Error *error) {
  struct stat status;
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    (void)FAIL(error, "not a regular file");
    return NULL;
  }
  *size = (size_t)status.st_size;
  if (*size == 0) return "";
  void *data = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) {
    (void)FAIL(error, "%s", strerror(errno));
    return NULL;
  }
  if (own(model, data, *size, error)) return data;
  munmap(data, *size);
  return NULL;
}

const void *model_map_file(Model *model, const char *path, size_t *size, Error *error) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a named pipe must not block
  if (file < 0) {
    (void)FAIL(error, "%s: %s", path, strerror(errno));
    return NULL;
  }
  const void *data = map_descriptor(model, file, size, error);
  close(file);
  if (!data) error_prepend(error, "%s", path);
  return data;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const NameEntry *)a)->name, ((const NameEntry *)b)->name);
}

bool model_add_tensor(Model *model, Tensor tensor, Error *error) {
  if (model_tensor(model, "%s", tensor.name))
    return FAIL(error, "tensor %s occurs twice", tensor.name);
  NameEntry *entry = model_allocate(model, sizeof *entry, error);
  tensor.name = model_copy_string(model, tensor.name, error);
  if (!entry || !tensor.name) return false;
  *entry = (NameEntry){tensor.name, model->tensor_count};
  if (!LIST_APPEND(model->tensors, model->tensor_count, &tensor, error)) return false;
  return tsearch(entry, &model->store->tensor_names, compare_names) || FAIL_MEMORY(error);
}

bool model_add_asset(Model *model, Asset asset, Error *error) {
  if (model_asset(model, asset.name)) return FAIL(error, "file %s occurs twice", asset.name);
  if (model->asset_count == 256) return FAIL(error, "more than 256 tokenizer files");
  asset.name = model_copy_string(model, asset.name, error);
  return asset.name && LIST_APPEND(model->assets, model->asset_count, &asset, error);
}

bool model_add_preset(Model *model, Preset preset, Error *error) {
  preset.name = model_copy_string(model, preset.name, error);
  preset.prefix = model_copy_string(model, preset.prefix, error);
  return preset.name && preset.prefix &&
         LIST_APPEND(model->presets, model->preset_count, &preset, error);
}

bool model_add_label(Model *model, const char *label, Error *error) {
  label = model_copy_string(model, label, error);
  return label && LIST_APPEND(model->labels, model->label_count, &label, error);
}

bool model_add_warning(Model *model, const char *text, Error *error) {
  text = model_copy_string(model, text, error);
  return text && LIST_APPEND(model->warnings, model->warning_count, &text, error);
}

const Tensor *model_tensor(const Model *model, const char *name, ...) {
  char full[256];
  va_list arguments;
  va_start(arguments, name);
  vsnprintf(full, sizeof full, name, arguments);
  va_end(arguments);
  NameEntry key = {full, 0};
  NameEntry **found = tfind(&key, &model->store->tensor_names, compare_names);
  return found ? &model->tensors[(*found)->index] : NULL;
}

const Asset *model_asset(const Model *model, const char *name) {
  for (int i = 0; i < model->asset_count; i++)
    if (strcmp(model->assets[i].name, name) == 0) return &model->assets[i];
  return NULL;
}

bool model_has_segments(const Model *model) {
  return model_tensor(model, "encoder.second_segment") != NULL;
}

bool model_turn_into_encoder(Model *model, Error *error) {
  Tensor *tensors = model->tensors;
  int count = model->tensor_count;
  tdestroy(model->store->tensor_names, keep_entry);
  model->store->tensor_names = NULL;
  model->tensors = NULL;
  model->tensor_count = 0;
  bool ok = true;
  for (Tensor *tensor = tensors; ok && tensor < tensors + count; tensor++) {
    if (strncmp(tensor->name, "decoder.output.", 15) == 0) continue;
    char name[256];
    bool moves = strncmp(tensor->name, "decoder.", 8) == 0;
    snprintf(name, sizeof name, "%s%s", moves ? "encoder." : "", tensor->name + (moves ? 8 : 0));
    tensor->name = name;
    ok = model_add_tensor(model, *tensor, error);
  }
  free(tensors);
  StackSpec none = model->spec.encoder;
  model->spec.encoder = model->spec.decoder;
  model->spec.decoder = none;
  StackSpec *encoder = &model->spec.encoder;
  if (encoder->long_after) encoder->max_positions = encoder->long_after;
  encoder->long_after = 0;
  return ok;
}

// Heads and routers are tiny and decide the answer directly, so they keep their precision.
bool model_tensor_quantizes(const Tensor *tensor) {
  return strncmp(tensor->name, "head.", 5) != 0 &&
         !name_ends_with(tensor->name, ".router.weight") &&
         (name_ends_with(tensor->name, ".weight") || name_ends_with(tensor->name, ".embedding"));
}

// GPT-2's last layer norm has a few gains over ten times the rest, and feeds the output matrix
// values in the hundreds. They multiply its rounding errors: in int8 that matrix alone raises
// perplexity by 8%. T5's RMS norm has such gains too, but on small values, and comes to no harm.
// An image's class token and its one product are too small a part of the model to be worth a risk.
// Nor is a first convolution of a few taps.
bool model_tensor_is_fragile(const Model *model, const Tensor *tensor) {
  if (model_is_ctc(&model->spec)) return !strcmp(tensor->name, "encoder.convolution.0.weight");
  if (model->spec.image.patch)
    return !strcmp(tensor->name, "encoder.embedding") ||
           !strcmp(tensor->name, "encoder.patches.weight");
  const Tensor *gains = model_tensor(model, "decoder.final_norm.scale");
  const Tensor *output = model_tensor(model, "decoder.output.weight");
  if (!output) output = model_tensor(model, "decoder.embedding");
  if (!gains || !output || model->spec.norm != NORM_LAYER || dtype_is_8bit(tensor->type) ||
      strcmp(tensor->name, output->name) != 0)
    return false;
  float largest = 0, sum = 0;
  for (int64_t i = 0; i < gains->columns; i++) {
    float gain = 0;
    dtype_to_floats(gains->type, (const char *)gains->data + i * dtype_size(gains->type), &gain, 1);
    largest = fmaxf(largest, fabsf(gain));
    sum += fabsf(gain);
  }
  return largest > 8 * sum / (float)gains->columns;
}
