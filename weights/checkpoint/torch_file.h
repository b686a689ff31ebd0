// A dictionary of tensors as torch.save writes it: a pickle whose tensors are views of storages.
// The zip form has an entry for the pickle and one for each storage. In the older form, five
// pickles are followed by the storages.
#pragma once

#include "weights/checkpoint/state_dict.h"

bool torch_file_recognise(const void *head, size_t size);
// The tensors point into `data`.
bool torch_file_read(StateDict *, const char *data, size_t size, Error *);
