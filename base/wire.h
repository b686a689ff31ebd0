// Protobuf's wire format, an item at a time and without copying. protobuf-c wants a whole message
// in memory and copies all of it, which suits neither weights nor large vocabularies.
#pragma once

#include "base/bytes.h"

#include <stdbool.h>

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

// Takes only the item's tag and its value or length, and leaves the payload's address unset.
bool wire_take_head(Bytes *rest, WireItem *);
// Writes a tag and then a varint's value or a payload's length. Returns the number of bytes.
size_t wire_put_head(uint8_t out[WIRE_HEAD_BYTES], uint32_t number, WireType, uint64_t value);
