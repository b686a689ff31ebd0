// The safetensors format: the length of a JSON header, the header, then the tensors' bytes.
#pragma once

#include "weights/checkpoint/state_dict.h"

bool safetensors_recognise(const void *head, size_t size);
// The tensors point into `data`.
bool safetensors_read(StateDict *, const char *data, size_t size, Error *);
