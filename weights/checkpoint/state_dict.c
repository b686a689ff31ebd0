#include "weights/checkpoint/state_dict.h"

#include "weights/checkpoint/config.h"
#include "weights/checkpoint/safetensors.h"
#include "weights/checkpoint/torch_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS = 1 << 17, MAX_NAME = 512, MAX_SHARDS = 4096 };

bool state_dict_add(StateDict *dict, StoredTensor tensor, size_t name_length, Error *error) {
  if (dict->count == MAX_TENSORS) return FAIL(error, "more than %d tensors", MAX_TENSORS);
  if (name_length > MAX_NAME) return FAIL(error, "a tensor's name is over %d bytes", MAX_NAME);
  if (dict->count == dict->capacity) {
    dict->capacity = dict->capacity ? 2 * dict->capacity : 256;
    StoredTensor *more = model_allocate(dict->model, (size_t)dict->capacity * sizeof *more, error);
    if (!more) return false;
    if (dict->count) memcpy(more, dict->tensors, (size_t)dict->count * sizeof *more);
    dict->tensors = more;
  }
  char *name = model_allocate(dict->model, name_length + 1, error);
  if (!name) return false;
  tensor.name = memcpy(name, tensor.name, name_length);
  dict->tensors[dict->count++] = tensor;
  return true;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

StoredTensor *state_dict_find(const StateDict *dict, const char *name) {
  StoredTensor key = {.name = name};
  return bsearch(&key, dict->tensors, (size_t)dict->count, sizeof key, compare_names);
}

bool state_dict_sort(StateDict *dict, Error *error) {
  if (dict->count == 0) return FAIL(error, "the weights hold no tensors");
  qsort(dict->tensors, (size_t)dict->count, sizeof *dict->tensors, compare_names);
  for (int i = 1; i < dict->count; i++)
    if (compare_names(&dict->tensors[i - 1], &dict->tensors[i]) == 0)
      return FAIL(error, "tensor %s occurs twice", dict->tensors[i].name);
  return true;
}

bool state_dict_recognise(const void *head, size_t size) {
  return safetensors_recognise(head, size) || torch_file_recognise(head, size);
}

static bool read_bytes(StateDict *dict, const char *data, size_t size, Error *error) {
  bool torch = torch_file_recognise(data, size);
  if (!torch && !safetensors_recognise(data, size))
    return folder_refuse_pointer(data, size, error) &&
           FAIL(error, size ? "neither a safetensors nor a PyTorch file" : "the file is empty");
  dict->model->format = torch ? "PyTorch checkpoint" : "safetensors checkpoint";
  dict->file_bytes += size;
  return (torch ? torch_file_read : safetensors_read)(dict, data, size, error);
}

static bool add_file(StateDict *dict, const char *path, Error *error) {
  size_t size = 0;
  const char *data = model_map_file(dict->model, path, &size, error);
  const char *slash = strrchr(path, '/');
  return data &&
         (read_bytes(dict, data, size, error) || FAIL_IN(error, "%s", slash ? slash + 1 : path));
}

bool state_dict_read_file(StateDict *dict, const char *path, Error *error) {
  return add_file(dict, path, error) && state_dict_sort(dict, error);
}

// The index gives each tensor's file. Only the files matter: they list their own tensors.
static void add_shards(StateDict *dict, const Folder *folder, const char *subfolder,
                       Config *index) {
  const char *seen[MAX_SHARDS], *tensor;
  int count = 0;
  json_t *map = config_get(index, "weight_map"), *value;
  if (json_object_size(map) == 0 || json_object_size(map) > MAX_TENSORS)
    config_fail(index, "weight_map must list from 1 to %d tensors", MAX_TENSORS);
  json_object_foreach(map, tensor, value) {
    const char *shard = json_string_value(value);
    if (!shard) config_fail(index, "the file of tensor %s must be a string", tensor);
    if (count == MAX_SHARDS) config_fail(index, "more than %d shards", MAX_SHARDS - 1);
    if (!shard || index->failed) return;
    int known = count - 1;
    while (known >= 0 && strcmp(seen[known], shard) != 0) known--;
    if (known >= 0) continue;
    seen[count++] = shard;
    char file[PATH_MAX], path[PATH_MAX];
    snprintf(file, sizeof file, "%s%s", subfolder, shard);
    index->failed =
        !folder_find(folder, file, path, NULL, index->error) || !add_file(dict, path, index->error);
  }
}

static const char *const NAMES[] = {"model.safetensors", "pytorch_model.bin"};

static bool read_first_form(StateDict *dict, const Folder *folder, const char *subfolder,
                            bool *found, Error *error) {
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
    char file[PATH_MAX], path[PATH_MAX];
    snprintf(file, sizeof file, "%s%s", subfolder, NAMES[i]);
    if (!folder_find(folder, file, path, found, error)) return false;
    if (*found) return state_dict_read_file(dict, path, error);

    snprintf(file, sizeof file, "%s%s.index.json", subfolder, NAMES[i]);
    Config index = config_open(folder, file, error);
    *found = index.json != NULL;
    if (*found) add_shards(dict, folder, subfolder, &index);
    if (!config_close(&index)) return false;
    if (*found) return state_dict_sort(dict, error);
  }
  return true;
}

// The forms hold the same weights, so any that is cached will do. If none is, the second search
// says which could not be asked for.
bool state_dict_read_folder(StateDict *dict, const Folder *folder, const char *subfolder,
                            Error *error) {
  Folder lenient = folder_lenient(folder, true);
  bool found = false;
  if (!read_first_form(dict, &lenient, subfolder, &found, error) ||
      (!found && !read_first_form(dict, folder, subfolder, &found, error)))
    return false;
  return found || FAIL(error, "no weights: there is no %s%s or %s%s, whole or in shards", subfolder,
                       NAMES[0], subfolder, NAMES[1]);
}

void stored_add_dimension(StoredTensor *tensor, int64_t size, int64_t stride) {
  if (tensor->rank < 2 || (tensor->rank == 2 && tensor->rows == 1)) {
    tensor->rows = tensor->rank ? tensor->columns : 1;
    tensor->row_stride = tensor->column_stride;
    tensor->columns = size;
    tensor->column_stride = stride;
    tensor->rank += tensor->rank < 2;
  } else if (size != 1) {
    bool follows = tensor->columns == 1 || tensor->column_stride - stride == (size - 1) * stride;
    tensor->rank += !follows;
    if (tensor->rank > 2) return;
    tensor->columns *= size;
    tensor->column_stride = stride;
  }
}
