// Splits a protobuf file, plain or gzipped, so that the readers can hand protobuf-c one part of it
// at a time.
#pragma once

#include "base/wire.h"
#include "engine/model/model.h"
#include "weights/container/array.h"

// The top-level items of a file. Payloads live as long as the model.
typedef struct {
  WireItem *items;
  int count;
  bool gzipped;  // so the payloads are on the heap, not in the mapping
} WireFile;

// `content` is the mapped file, which is inflated if it is gzip. On failure the items before the
// fault are there. Either way the caller frees `items`.
bool wire_file_split(Model *, Bytes content, WireFile *, Error *);
