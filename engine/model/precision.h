// The type in which each matrix is held, at load and in a converted file alike.
#pragma once

#include "engine/model/model.h"

// `asked` is a quantised type to round to, a floating-point type to widen to, or DTYPE_NONE to
// leave things as they are stored. The answer is the tensor's own type if it is left.
DType model_matrix_type(const Model *, const Tensor *, DType asked);

// MatrixSource's `quantize` for parts that are stacked into one matrix.
DType model_stack_quantization(const Model *, const Tensor *const *parts, int count, DType asked);

// The narrowest quantised type among the model's matrices, or DTYPE_NONE.
DType model_quantization(const Model *, DType asked);
