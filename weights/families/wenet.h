// A checkpoint folder of WeNet's: train.yaml, final.pt, units.txt and perhaps global_cmvn.
#pragma once

#include "weights/checkpoint/config.h"
#include "weights/families/import.h"

bool wenet_recognise(const Folder *);
// `weights` is a file to read in place of final.pt, or NULL.
bool wenet_read(Model *, const Folder *, const char *weights, Error *);

// wenet_tensors.c: all but the features' mean and scale. The description must be set.
void wenet_import(Import *, bool batch_norm);
