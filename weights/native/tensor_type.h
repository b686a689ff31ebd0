// A tensor's type as a weight file names it: "bf16", "q4_k", or for plain groups the type of the
// levels, the columns in a group and the type of the scales: "int4/32/fp16",
// "int4/128/fp32/offsets".
#pragma once

#include "base/tensor.h"

typedef struct {
  char text[40];
} TypeName;

TypeName tensor_type_name(const Tensor *);

// The tensor's `offsets` must have been set. Its type is DTYPE_NONE if the name is unknown or
// disagrees with them.
void tensor_set_type(Tensor *, const char *name);
