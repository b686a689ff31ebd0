#include "weights/container/wire_file.h"

#include "base/list.h"

#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

enum {
  MAX_ITEMS = 1 << 17,
  // Weights shrink to a half at best, and even heavily pruned ones stay inside this.
  MAX_INFLATION = 16,
  INFLATION_ALLOWANCE = 16 << 20,
  ZLIB_CHUNK = 1 << 30,  // zlib counts in 32 bits
};

static const char CUT_OFF[] = "the file is cut off or damaged";

static bool append(WireFile *file, const WireItem *item, Error *error) {
  if (file->count == MAX_ITEMS) return FAIL(error, "more than %d records", MAX_ITEMS);
  return LIST_APPEND(file->items, file->count, item, error);
}

static bool split_plain(Bytes rest, WireFile *file, Error *error) {
  for (WireItem item; rest.size;) {
    if (!wire_next(&rest, &item)) return FAIL(error, CUT_OFF);
    if (!append(file, &item, error)) return false;
  }
  return true;
}

typedef struct {
  z_stream stream;
  Bytes input;
  size_t allowance;  // bytes of payload that may still come
  bool ended;
} Inflater;

// Fills `out` and returns `size`, or less where the data ends or is damaged.
static size_t inflate_into(Inflater *in, uint8_t *out, size_t size) {
  z_stream *stream = &in->stream;
  size_t done = 0;
  while (done < size && !in->ended) {
    stream->next_in = in->input.data;
    stream->avail_in = (uInt)(in->input.size < ZLIB_CHUNK ? in->input.size : ZLIB_CHUNK);
    stream->next_out = out + done;
    stream->avail_out = (uInt)(size - done < ZLIB_CHUNK ? size - done : ZLIB_CHUNK);
    int status = inflate(stream, Z_NO_FLUSH);
    bytes_skip(&in->input, (size_t)(stream->next_in - in->input.data));
    done = (size_t)(stream->next_out - out);
    if (status == Z_STREAM_END) {
      in->ended = in->input.size == 0;
      status = inflateReset(stream);  // a gzip file may have several members
    }
    if (status != Z_OK) break;
  }
  return done;
}

// Inflates each payload straight into memory of its own size. `head` looks ahead for the tag and
// length, so it may hold the payload's first bytes, or whole items.
static bool inflate_items(Model *model, Inflater *in, WireFile *file, Error *error) {
  uint8_t head[WIRE_HEAD_BYTES];
  for (size_t held = 0;;) {
    held += inflate_into(in, head + held, sizeof head - held);
    if (held == 0) return in->ended || FAIL(error, CUT_OFF);
    Bytes rest = {head, held};
    WireItem item;
    if (!wire_take_head(&rest, &item)) return FAIL(error, CUT_OFF);
    size_t size = item.payload.size, ahead = size < rest.size ? size : rest.size;
    if (size > in->allowance)
      return FAIL(error,
                  "it is damaged or unpacks to more than %d times its size; gunzip it if you "
                  "trust it",
                  MAX_INFLATION);
    in->allowance -= size;
    uint8_t *payload = model_allocate(model, size, error);
    if (!payload) return false;
    memcpy(payload, rest.data, ahead);
    held = rest.size - ahead;
    memmove(head, rest.data + ahead, held);
    const uint8_t *start = in->input.data;
    if (inflate_into(in, payload + ahead, size - ahead) != size - ahead)
      return FAIL(error, CUT_OFF);
    Array used = array_of_bytes(start, (size_t)(in->input.data - start), true);
    array_evict(&used);
    item.payload.data = payload;
    if (!append(file, &item, error)) return false;
  }
}

bool wire_file_split(Model *model, Bytes content, WireFile *file, Error *error) {
  *file = (WireFile){.gzipped = content.size >= 2 && memcmp(content.data, "\x1f\x8b", 2) == 0};
  if (!file->gzipped) return split_plain(content, file, error);
  Inflater in = {.input = content, .allowance = MAX_INFLATION * content.size + INFLATION_ALLOWANCE};
  if (inflateInit2(&in.stream, 16 + MAX_WBITS) != Z_OK) return FAIL_MEMORY(error);
  bool ok = inflate_items(model, &in, file, error);
  inflateEnd(&in.stream);
  return ok;
}
