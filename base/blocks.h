// The block formats of GGUF files, which xfrun's own files hold too.
#pragma once

#include "base/tensor.h"

// By name, such as "q4_k"; NULL if there is none.
const BlockFormat *block_format(const char *name);

// Says that the tensor's data is such blocks.
void tensor_set_blocks(Tensor *, const BlockFormat *);
