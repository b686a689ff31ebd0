// Splits protobuf bytes into items without copying them. protobuf-c wants a whole message in
// memory and copies all of it, so the readers use this to hand it one part of a file at a time.
#pragma once

#include "engine/model.h"
#include "weights/container/array.h"

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

enum { WIRE_HEAD_BYTES = 20 };  // the most that a tag and a length or varint take

typedef struct {
  uint32_t number;
  WireType type;
  uint64_t value;  // of a varint
  Bytes payload;   // of the other types
} WireItem;

// Takes the first item off `rest`. False, with `rest` as it was, if no whole item is there.
bool wire_next(Bytes *rest, WireItem *);

// Writes a tag and then a varint's value or a payload's length. Returns the number of bytes.
size_t wire_put_head(uint8_t out[WIRE_HEAD_BYTES], uint32_t number, WireType, uint64_t value);

// The top-level items of a file. Payloads live as long as the model.
typedef struct {
  WireItem *items;
  int count;
  bool gzipped;  // so the payloads are on the heap, not in the mapping
} WireFile;

// `content` is the mapped file, which is inflated if it is gzip. On failure the items before the
// fault are there. Either way the caller frees `items`.
bool wire_file_split(Model *, Bytes content, WireFile *, Error *);
