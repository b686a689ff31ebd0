// xfrun's records as proto/xfrun.proto has them. protobuf-c reads and writes the few fields that
// open a record; the scales and data that close it never pass through it, so there is no copy of
// them and no 2 GiB limit.
#include "weights/container/message.h"
#include "weights/native/containers.h"
#include "weights/native/tensor_type.h"

#include "proto/xfrun.pb-c.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { FILE_FORMAT = 1, FILE_VERSION = 2, FILE_FIRST_SECTION = 3, FILE_END = 6 };
enum { RECORD_OFFSETS = 13, RECORD_SCALES = 14, RECORD_DATA = 15 };
enum { MAX_OPENING = 512 };  // bytes of a record before its offsets, scales and data

// Reading

static bool is_item(const WireItem *item, uint32_t number, WireType type) {
  return item->number == number && item->type == type;
}

bool native_protobuf_recognise(const WireFile *file) {
  return file->count > 0 && is_item(&file->items[0], FILE_FORMAT, WIRE_BYTES) &&
         file->items[0].payload.size == strlen(FORMAT_NAME) &&
         memcmp(file->items[0].payload.data, FORMAT_NAME, strlen(FORMAT_NAME)) == 0;
}

// NULL, with the error set, unless the bytes are such a message with no field that we do not know.
static void *unpack(const ProtobufCMessageDescriptor *type, Bytes bytes, Error *error) {
  ProtobufCMessage *message = NULL;
  if (bytes.size <= MAX_OPENING && !message_unpack(type, bytes, &message, error)) return NULL;
  if (message && message->n_unknown_fields == 0) return message;
  protobuf_c_message_free_unpacked(message, NULL);
  (void)FAIL(error, "it is damaged, or has a field that this version of xfrun does not know");
  return NULL;
}

// The payload of the next item if it has this number, else nothing.
static Bytes take_payload(Bytes *rest, uint32_t number) {
  Bytes after = *rest;
  WireItem item;
  if (!wire_next(&after, &item) || !is_item(&item, number, WIRE_BYTES))
    return (Bytes){rest->data, 0};
  *rest = after;
  return item.payload;
}

static Bytes take_opening(Bytes *rest) {
  const uint8_t *start = rest->data;
  WireItem item;
  for (Bytes after = *rest; wire_next(&after, &item) && item.number < RECORD_OFFSETS;)
    *rest = after;
  return (Bytes){start, (size_t)(rest->data - start)};
}

static bool fill_record(Model *model, const Xfrun__Record *opening, Bytes rest, Record *record,
                        Error *error) {
  Bytes offsets = take_payload(&rest, RECORD_OFFSETS);
  Bytes scales = take_payload(&rest, RECORD_SCALES), data = take_payload(&rest, RECORD_DATA);
  const char *name = model_copy_string(model, opening->name, error);
  if (!name) return false;
  if (rest.size) return FAIL(error, "record %s is damaged", name);
  *record = record_of_bytes(record->kind, name, data.data, data.size);
  record->checksum = opening->crc32;
  if (record->kind != RECORD_TENSOR) return true;
  record->content.offsets = offsets.size ? offsets.data : NULL;
  tensor_set_type(&record->content, opening->type);
  record->content.rows = opening->rows;
  record->content.columns = opening->columns;
  record->content.scales = scales.size ? scales.data : NULL;
  return record_check_sizes(record, data.size, scales.size, offsets.size, error);
}

static bool read_record(Model *model, const WireFile *file, int index, Record *record,
                        Error *error) {
  const WireItem *item = &file->items[index];
  uint32_t kind = item->number - FILE_FIRST_SECTION;
  Bytes rest = item->payload;
  if (item->type != WIRE_BYTES || kind >= RECORD_KINDS)
    return FAIL(error, "record %d is damaged or of an unknown kind", index - 1);
  Xfrun__Record *opening = unpack(&xfrun__record__descriptor, take_opening(&rest), error);
  if (!opening) return FAIL_IN(error, "record %d", index - 1);
  record->kind = (RecordKind)kind;
  bool ok = fill_record(model, opening, rest, record, error);
  record->content.mapped = !file->gzipped;
  xfrun__record__free_unpacked(opening, NULL);
  return ok;
}

static bool read_closing(const WireItem *item, Closing *closing, Error *error) {
  if (!is_item(item, FILE_END, WIRE_BYTES))
    return FAIL(error, "the file is cut off or damaged: it has no closing record");
  Xfrun__End *end = unpack(&xfrun__end__descriptor, item->payload, error);
  if (!end) return FAIL_IN(error, "the closing record");
  *closing = (Closing){end->records, end->crc32_sum};
  xfrun__end__free_unpacked(end, NULL);
  return true;
}

bool native_protobuf_read(Model *model, const WireFile *file, Error *error) {
  if (file->count < 3 || !is_item(&file->items[1], FILE_VERSION, WIRE_VARINT))
    return FAIL(error, "the file is cut off or damaged");
  Closing closing;
  if (!format_check_version((double)file->items[1].value, error) ||
      !read_closing(&file->items[file->count - 1], &closing, error))
    return false;
  model->format = file->gzipped ? "xfrun protobuf, gzip" : "xfrun protobuf";
  int count = file->count - 3;
  Record *records = calloc((size_t)count + 1, sizeof *records);
  bool ok = records || FAIL_MEMORY(error);
  for (int i = 0; ok && i < count; i++) ok = read_record(model, file, i + 2, &records[i], error);
  ok = ok && records_load(model, records, count, closing, error);
  free(records);
  return ok;
}

// Writing

typedef struct {
  RecordWriter base;
  gzFile out;
} Writer;

static bool fail_to_write(int zlib_status, Error *error) {
  return zlib_status == Z_MEM_ERROR ? FAIL_MEMORY(error) : FAIL(error, "%s", strerror(errno));
}

static bool put_bytes(Writer *writer, const void *data, size_t size, Error *error) {
  if (size == 0 || gzfwrite(data, 1, size, writer->out) == size) return true;
  int status;
  gzerror(writer->out, &status);
  return fail_to_write(status, error);
}

// An item with its payload; as in any proto3 message, an empty one is left out.
typedef struct {
  uint8_t head[WIRE_HEAD_BYTES];
  size_t head_size;
  Bytes payload;
} Piece;

static Piece piece(uint32_t number, const void *data, size_t size) {
  Piece made = {.payload = {data, size}};
  made.head_size = size ? wire_put_head(made.head, number, WIRE_BYTES, size) : 0;
  return made;
}

static bool put_piece(Writer *writer, const Piece *item, Error *error) {
  return put_bytes(writer, item->head, item->head_size, error) &&
         put_bytes(writer, item->payload.data, item->payload.size, error);
}

// For messages that are known to be short.
static bool put_message(Writer *writer, const ProtobufCMessage *message, Error *error) {
  uint8_t packed[MAX_OPENING];
  return put_bytes(writer, packed, protobuf_c_message_pack(message, packed), error);
}

static bool put_record(RecordWriter *base, const Record *record, Error *error) {
  Writer *writer = (Writer *)base;
  const Tensor *t = &record->content;
  Xfrun__Record opening = XFRUN__RECORD__INIT;
  TypeName type = tensor_type_name(t);
  opening.name = (char *)t->name;
  opening.crc32 = record->checksum;
  if (record->kind == RECORD_TENSOR) {
    opening.type = type.text;
    opening.rows = t->rows;
    opening.columns = t->columns;
  }
  Piece offsets = piece(RECORD_OFFSETS, t->offsets, record_offset_bytes(record));
  Piece scales = piece(RECORD_SCALES, t->scales, record_scale_bytes(record));
  Piece data = piece(RECORD_DATA, t->data, tensor_bytes(t));
  size_t size = xfrun__record__get_packed_size(&opening) + offsets.head_size +
                offsets.payload.size + scales.head_size + scales.payload.size + data.head_size +
                data.payload.size;
  Piece whole = piece(FILE_FIRST_SECTION + record->kind, NULL, size);
  return put_bytes(writer, whole.head, whole.head_size, error) &&
         put_message(writer, &opening.base, error) && put_piece(writer, &offsets, error) &&
         put_piece(writer, &scales, error) && put_piece(writer, &data, error);
}

static bool put_closing(Writer *writer, const Closing *closing, Error *error) {
  Xfrun__End end = XFRUN__END__INIT;
  end.records = closing->records;
  end.crc32_sum = closing->checksum_sum;
  Xfrun__WeightFile tail = XFRUN__WEIGHT_FILE__INIT;
  tail.end = &end;
  return put_message(writer, &tail.base, error);
}

static bool close_file(RecordWriter *base, const Closing *closing, Error *error) {
  Writer *writer = (Writer *)base;
  bool ok = closing && put_closing(writer, closing, error);
  int status = gzclose(writer->out);
  ok = ok && (status == Z_OK || fail_to_write(status, error));
  free(writer);
  return ok;
}

RecordWriter *native_protobuf_create(const char *path, bool gzip, Error *error) {
  Writer *writer = malloc(sizeof *writer);
  // "T" writes plain bytes. "h" leaves out the search for repeats, which weights do not have: it is
  // several times as fast, and cannot shrink a file beyond what the reader agrees to unpack.
  gzFile out = writer ? gzopen(path, gzip ? "wbeh" : "wbeT") : NULL;
  if (!out) {
    fail_to_write(writer ? Z_ERRNO : Z_MEM_ERROR, error);
    free(writer);
    return NULL;
  }
  gzbuffer(out, 1 << 18);
  *writer = (Writer){{put_record, close_file}, out};
  Xfrun__WeightFile head = XFRUN__WEIGHT_FILE__INIT;
  head.format = FORMAT_NAME;
  head.version = FORMAT_VERSION;
  if (put_message(writer, &head.base, error)) return &writer->base;
  close_file(&writer->base, NULL, error);
  return NULL;
}
