#include "weights/native/record.h"

#include "base/machine.h"
#include "weights/container/array.h"
#include "weights/native/checksum.h"
#include "weights/native/description.h"
#include "weights/native/tensor_type.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
  MAX_NAME = 200,
  CHUNK_BYTES = 4 << 20,  // what one thread checks at a time
  MAX_THREADS = 4,        // enough to reach the speed of the page cache
};

const char *const RECORD_SECTIONS[RECORD_KINDS] = {"description", "assets", "tensors"};
static const char *const NOUNS[RECORD_KINDS] = {"description field", "asset", "tensor"};

Record record_of_bytes(RecordKind kind, const char *name, const void *data, size_t size) {
  Tensor row = {.name = name, .type = DTYPE_I8, .rows = 1, .columns = (int64_t)size, .data = data};
  return (Record){.kind = kind, .content = row};
}

size_t record_scale_bytes(const Record *record) {
  return record->kind == RECORD_TENSOR ? tensor_scale_bytes(&record->content) : 0;
}

size_t record_offset_bytes(const Record *record) {
  return record->content.offsets ? record_scale_bytes(record) : 0;
}

bool record_check_name(const char *name, Error *error) {
  bool ok = isalnum((unsigned char)name[0]) && strlen(name) <= MAX_NAME;
  for (const char *c = name; ok && *c; c++) ok = isalnum((unsigned char)*c) || strchr("._-", *c);
  return ok || FAIL(error, "\"%.60s\" is not a valid record name", name);
}

bool record_check_sizes(const Record *record, size_t data_bytes, size_t scale_bytes,
                        size_t offset_bytes, Error *error) {
  const Tensor *t = &record->content;
  if (t->type == DTYPE_NONE)
    return FAIL(error, "tensor %s has a type that this version of xfrun does not know", t->name);
  if (t->group && !model_tensor_quantizes(t))
    return FAIL(error, "tensor %s is in groups, which only a product's matrix can be", t->name);
  if (t->rows < 1 || t->rows > INT32_MAX || t->columns < 1 || t->columns > INT32_MAX ||
      !tensor_is_well_formed(t) || tensor_bytes(t) != data_bytes ||
      record_scale_bytes(record) != scale_bytes || record_offset_bytes(record) != offset_bytes)
    return FAIL(error,
                "tensor %s is %s [%" PRId64 ", %" PRId64
                "] but has %zu bytes of data and %zu of "
                "scales",
                t->name, tensor_type_name(t).text, t->rows, t->columns, data_bytes,
                scale_bytes + offset_bytes);
  return true;
}

// Of all that comes before the data: a line that says what the record is, the offsets, the scales.
static uint32_t head_checksum(const Record *record) {
  const Tensor *t = &record->content;
  char shape[96] = "", line[MAX_NAME + 128];
  if (record->kind == RECORD_TENSOR)
    snprintf(shape, sizeof shape, " %s %" PRId64 " %" PRId64, tensor_type_name(t).text, t->rows,
             t->columns);
  snprintf(line, sizeof line, "%s/%s%s\n", RECORD_SECTIONS[record->kind], t->name, shape);
  uLong checksum = crc32_z(0, (const Bytef *)line, strlen(line));
  size_t scale_bytes = record_scale_bytes(record);
  if (t->offsets) checksum = crc32_z(checksum, t->offsets, scale_bytes);
  return (uint32_t)(scale_bytes ? crc32_z(checksum, t->scales, scale_bytes) : checksum);
}

typedef struct {
  int record;
  Array bytes;
  uLong checksum;
} Chunk;

// Returns the number of chunks, and with `chunks` lists them.
static int cut_into_chunks(const Record *records, int count, Chunk *chunks) {
  int total = 0;
  for (int i = 0; i < count; i++) {
    const Tensor *t = &records[i].content;
    for (size_t start = 0, size = tensor_bytes(t); start < size; start += CHUNK_BYTES, total++) {
      size_t length = size - start < CHUNK_BYTES ? size - start : CHUNK_BYTES;
      if (chunks)
        chunks[total] = (Chunk){i, array_of_bytes((char *)t->data + start, length, t->mapped), 0};
    }
  }
  return total;
}

static int thread_count(const Chunk *chunks, int count) {
  int64_t bytes = 0;
  for (int i = 0; i < count; i++) bytes += chunks[i].bytes.count;
  int64_t wanted = bytes / CHUNK_BYTES < MAX_THREADS ? bytes / CHUNK_BYTES + 1 : MAX_THREADS;
  return wanted == 1 || wanted < machine_threads() ? (int)wanted : machine_threads();
}

bool records_checksum(const Record *records, int count, uint32_t *checksums, Error *error) {
  int total = cut_into_chunks(records, count, NULL);
  Chunk *chunks = calloc((size_t)total + 1, sizeof *chunks);
  if (!chunks) return FAIL_MEMORY(error);
  cut_into_chunks(records, count, chunks);
#pragma omp parallel for schedule(dynamic) num_threads(thread_count(chunks, total))
  for (int i = 0; i < total; i++) {
    chunks[i].checksum = checksum_of(chunks[i].bytes.data, (size_t)chunks[i].bytes.count);
    array_evict(&chunks[i].bytes);  // or the whole file would be resident before any is packed
  }
  for (int i = 0; i < count; i++) checksums[i] = head_checksum(&records[i]);
  for (const Chunk *chunk = chunks; chunk < chunks + total; chunk++)
    checksums[chunk->record] =
        (uint32_t)crc32_combine(checksums[chunk->record], chunk->checksum, chunk->bytes.count);
  free(chunks);
  return true;
}

// Each version only adds to the one before, so one reader serves them all.
bool format_check_version(double version, Error *error) {
  return (version >= 1 && version <= FORMAT_VERSION) ||
         FAIL(error, "the file has format version %.0f, and this xfrun reads 1 to %d", version,
              FORMAT_VERSION);
}

static int compare_records(const void *left, const void *right) {
  const Record *a = left, *b = right;
  return a->kind != b->kind ? (int)a->kind - (int)b->kind
                            : strcmp(a->content.name, b->content.name);
}

static bool check_names(const Record *records, int count, Error *error) {
  for (int i = 0; i < count; i++) {
    if (!record_check_name(records[i].content.name, error)) return false;
    if (i > 0 && compare_records(&records[i - 1], &records[i]) == 0)
      return FAIL(error, "%s %s occurs twice", NOUNS[records[i].kind], records[i].content.name);
  }
  return true;
}

static bool verify(const Record *records, int count, Closing closing, Error *error) {
  uint32_t *checksums = calloc((size_t)count + 1, sizeof *checksums), sum = 0;
  bool ok = checksums ? records_checksum(records, count, checksums, error) : FAIL_MEMORY(error);
  for (int i = 0; ok && i < count; i++) {
    sum += checksums[i];
    if (checksums[i] != records[i].checksum)
      ok = FAIL(error, "%s %s fails its checksum: the file is damaged", NOUNS[records[i].kind],
                records[i].content.name);
  }
  free(checksums);
  if (ok && closing.records != (uint32_t)count)
    return FAIL(error, "the file is damaged: it has %d records of %u", count, closing.records);
  return ok && (sum == closing.checksum_sum ||
                FAIL(error, "the file is damaged: its closing checksum fails"));
}

static bool load_fields(Model *model, const Record *records, int count, Error *error) {
  Field *fields = calloc((size_t)count + 1, sizeof *fields);
  bool ok = fields || FAIL_MEMORY(error);
  int made = 0;
  for (; ok && made < count && records[made].kind == RECORD_FIELD; made++) {
    const Tensor *text = &records[made].content;
    fields[made] = (Field){text->name, strndup(text->data, tensor_bytes(text))};
    if (!fields[made].value)
      ok = FAIL_MEMORY(error);
    else if (strlen(fields[made].value) != tensor_bytes(text))
      ok = FAIL(error, "description field %s holds a zero byte", text->name);
  }
  ok = ok && description_read(model, fields, made, error);
  for (int i = 0; i < made; i++) free((char *)fields[i].value);
  free(fields);
  return ok;
}

bool records_load(Model *model, Record *records, int count, Closing closing, Error *error) {
  if (count > MAX_RECORDS) return FAIL(error, "more than %d records", MAX_RECORDS);
  qsort(records, (size_t)count, sizeof *records, compare_records);
  bool ok = check_names(records, count, error) && verify(records, count, closing, error) &&
            load_fields(model, records, count, error);
  for (int i = 0; ok && i < count; i++) {
    const Tensor *t = &records[i].content;
    if (records[i].kind == RECORD_TENSOR) ok = model_add_tensor(model, *t, error);
    if (records[i].kind == RECORD_ASSET)
      ok = model_add_asset(model, (Asset){t->name, t->data, tensor_bytes(t)}, error);
  }
  return ok;
}
