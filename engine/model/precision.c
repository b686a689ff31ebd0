#include "engine/model/precision.h"

#include <string.h>

#include "base/names.h"

// Errors in these reach the logits undiluted, and they are a small part of a large model.
static bool holds_vocabulary(const Tensor *tensor) {
  return name_ends_with(tensor->name, ".embedding") ||
         strcmp(tensor->name, "decoder.output.weight") == 0;
}

DType model_matrix_type(const Model *model, const Tensor *tensor, DType asked) {
  if (asked == DTYPE_NONE || !model_tensor_quantizes(tensor)) return tensor->type;
  if (!dtype_is_quantized(asked)) return asked;
  // Rounding a grouped matrix again would add to its error, and undo its maker's calibration.
  if (tensor->group || model_tensor_is_fragile(model, tensor)) return tensor->type;
  if (asked == DTYPE_I4 && (holds_vocabulary(tensor) || tensor->columns % INT4_GROUP))
    return DTYPE_I8;
  return asked;
}

DType model_stack_quantization(const Model *model, const Tensor *const *parts, int count,
                               DType asked) {
  DType common = model_matrix_type(model, parts[0], asked);
  for (int i = 1; i < count; i++) {
    DType type = model_matrix_type(model, parts[i], asked);
    if (!parts[i]->group != !parts[0]->group) return DTYPE_NONE;
    if (type == common) continue;
    if (!parts[i]->group || type == DTYPE_FP8 || common == DTYPE_FP8) return DTYPE_NONE;
    common = DTYPE_I8;
  }
  return dtype_is_quantized(common) && model_tensor_quantizes(parts[0]) ? common : DTYPE_NONE;
}

DType model_quantization(const Model *model, DType asked) {
  DType narrowest = DTYPE_NONE;
  for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
    DType type = model_stack_quantization(model, &t, 1, asked);
    if (type > narrowest) narrowest = type;
  }
  return narrowest;
}
