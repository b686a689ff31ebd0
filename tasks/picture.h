// The input of embed and classify, for a model of images.
#pragma once

#include "tasks/task.h"

// For a kind's `check`: notes whether the model takes images.
bool picture_check(Job *, Error *);

// Gives the model's tokens, and the bytes for Request.pixels. The caller frees both, even if this
// fails.
bool picture_read(Task *, const Input *, Tokens *, uint8_t **pixels, Error *);
