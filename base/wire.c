#include "base/wire.h"

static bool take_varint(Bytes *rest, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 70 && rest->size; shift += 7) {
    uint8_t byte = rest->data[0];
    bytes_skip(rest, 1);
    *value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

bool wire_take_head(Bytes *rest, WireItem *item) {
  uint64_t tag, length = 0;
  if (!take_varint(rest, &tag) || tag >> 3 == 0 || tag > UINT32_MAX) return false;
  *item = (WireItem){.number = (uint32_t)(tag >> 3), .type = (WireType)(tag & 7)};
  if (item->type == WIRE_VARINT) return take_varint(rest, &item->value);
  if (item->type == WIRE_FIXED32 || item->type == WIRE_FIXED64)
    length = item->type == WIRE_FIXED32 ? 4 : 8;
  else if (item->type != WIRE_BYTES || !take_varint(rest, &length))
    return false;
  item->payload.size = length;
  return true;
}

bool wire_next(Bytes *rest, WireItem *item) {
  Bytes after = *rest;
  if (!wire_take_head(&after, item) || item->payload.size > after.size) return false;
  item->payload.data = after.data;
  bytes_skip(&after, item->payload.size);
  *rest = after;
  return true;
}

static size_t put_varint(uint8_t *out, uint64_t value) {
  size_t size = 0;
  for (; value >= 0x80; value >>= 7) out[size++] = (uint8_t)(value | 0x80);
  out[size++] = (uint8_t)value;
  return size;
}

size_t wire_put_head(uint8_t out[WIRE_HEAD_BYTES], uint32_t number, WireType type, uint64_t value) {
  size_t size = put_varint(out, (uint64_t)number << 3 | type);
  return size + put_varint(out + size, value);
}
