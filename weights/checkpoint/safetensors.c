#include "weights/checkpoint/safetensors.h"

#include "weights/checkpoint/cursor.h"

#include <jansson.h>
#include <string.h>

enum { MAX_HEADER_BYTES = 16 << 20 };

bool safetensors_recognise(const void *head, size_t size) {
  Cursor cursor = {.data = head, .size = size};
  return cursor_number(&cursor, 8) <= UINT32_MAX && cursor_number(&cursor, 1) == '{';
}

static DType type_of(const char *name) {
  if (strcmp(name, "F32") == 0) return DTYPE_F32;
  if (strcmp(name, "F16") == 0) return DTYPE_F16;
  return strcmp(name, "BF16") == 0 ? DTYPE_BF16 : DTYPE_NONE;
}

// Sets the rank and sizes, and gives the number of elements; -1 if the shape makes no sense.
static int64_t read_shape(const json_t *shape, StoredTensor *tensor) {
  int64_t elements = json_is_array(shape) ? 1 : -1;
  size_t rank = json_array_size(shape);
  for (size_t i = 0; i < rank; i++) {
    const json_t *size = json_array_get(shape, i);
    if (!json_is_integer(size) || json_integer_value(size) < 0 ||
        __builtin_mul_overflow(elements, json_integer_value(size), &elements))
      return -1;
  }
  for (int64_t i = 0, stride = elements; elements > 0 && i < (int64_t)rank; i++) {
    int64_t size = json_integer_value(json_array_get(shape, (size_t)i));
    stored_add_dimension(tensor, size, stride /= size);
  }
  return elements;
}

static bool read_entry(StateDict *dict, const char *name, json_t *entry, Cursor body,
                       Error *error) {
  StoredTensor tensor = {.name = name};
  const char *type = NULL;
  json_t *shape = NULL;
  json_int_t begin = 0, end = 0;
  if (json_unpack(entry, "{s:s,s:o,s:[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                  &begin, &end) != 0)
    return FAIL(error, "tensor %s lacks its type, shape or offsets", name);
  int64_t elements = read_shape(shape, &tensor), bytes = 0;
  if (elements < 0 || begin < 0 || end < begin)
    return FAIL(error, "tensor %s has an impossible shape or offsets", name);
  if ((uint64_t)end > body.size)
    return FAIL(error, "tensor %s lies past the end of the file, which is cut off", name);
  tensor.type = type_of(type);
  if (tensor.type != DTYPE_NONE &&
      (__builtin_mul_overflow(elements, dtype_size(tensor.type), &bytes) || bytes != end - begin))
    return FAIL(error, "tensor %s has %lld bytes, which do not fit its shape", name, end - begin);
  tensor.data = body.data + begin;
  tensor.bytes = (size_t)(end - begin);
  tensor.type_name = model_copy_string(dict->model, type, error);
  return tensor.type_name && state_dict_add(dict, tensor, strlen(name), error);
}

bool safetensors_read(StateDict *dict, const char *data, size_t size, Error *error) {
  Cursor file = {.data = data, .size = size};
  uint64_t length = cursor_number(&file, 8);
  const char *text = cursor_take(&file, length);
  if (!text) return FAIL(error, "the file is cut off inside its header");
  if (length > MAX_HEADER_BYTES) return FAIL(error, "the header is over 16 MB");
  json_error_t fault;
  json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &fault), *entry;
  if (!header) return FAIL(error, "the header is damaged: %s", fault.text);
  Cursor body = {.data = data + file.at, .size = size - file.at};
  const char *name;
  bool ok = true;
  json_object_foreach(header, name, entry) {
    ok = ok && (strcmp(name, "__metadata__") == 0 || read_entry(dict, name, entry, body, error));
  }
  json_decref(header);
  return ok;
}
