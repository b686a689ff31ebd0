// xfrun's records as HDF5 datasets: SECTION/NAME with a `crc32` attribute, scales/NAME,
// offsets/NAME and types/NAME for a tensor that needs them, and the scalars format, version,
// end/records and end/crc32_sum.
#include "weights/native/containers.h"

#include "weights/container/hdf5_library.h"
#include "weights/native/tensor_type.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// HDF5 has no type that can hold E4M3, so fp8 values are stored as their bits.
static const ElementKind ELEMENTS[] = {
    [DTYPE_F32] = ELEMENT_FLOAT, [DTYPE_F16] = ELEMENT_FLOAT,    [DTYPE_BF16] = ELEMENT_BFLOAT,
    [DTYPE_I8] = ELEMENT_SIGNED, [DTYPE_FP8] = ELEMENT_UNSIGNED,
};

enum { SCALAR_DATASETS = 4 };

// Reading

static size_t array_bytes(const Array *array) { return (size_t)(array->count * array->width); }

bool native_hdf5_recognise(const Catalog *catalog) {
  return catalog_find(catalog, "format") && catalog_has_group(catalog, "description");
}

static bool read_number(const Catalog *catalog, const char *path, uint32_t *value, Error *error) {
  const Dataset *dataset = catalog_find(catalog, path);
  if (!dataset || dataset->array.kind != ELEMENT_UNSIGNED || array_bytes(&dataset->array) != 4)
    return FAIL(error, "dataset %s is missing or is not a 32-bit unsigned number", path);
  memcpy(value, dataset->array.data, sizeof *value);
  return true;
}

static bool read_scalars(const Catalog *catalog, Closing *closing, Error *error) {
  const Array *format = &catalog_find(catalog, "format")->array;
  if (array_bytes(format) != strlen(FORMAT_NAME) ||
      memcmp(format->data, FORMAT_NAME, strlen(FORMAT_NAME)) != 0)
    return FAIL(error, "dataset format does not say \"%s\"", FORMAT_NAME);
  uint32_t version;
  return read_number(catalog, "version", &version, error) && format_check_version(version, error) &&
         read_number(catalog, "end/records", &closing->records, error) &&
         read_number(catalog, "end/crc32_sum", &closing->checksum_sum, error);
}

// GROUP/NAME, or an empty array.
static Array companion(const Catalog *catalog, const char *group, const Tensor *t) {
  char path[MAX_DATASET_PATH];
  snprintf(path, sizeof path, "%s/%s", group, t->name);
  const Dataset *dataset = catalog_find(catalog, path);
  return dataset && dataset->array.count ? dataset->array : (Array){0};
}

// A grouped tensor's dataset is plain bytes, so its type is written beside it.
static void read_grouped_type(Array text, Tensor *t) {
  TypeName name = {""};
  if (array_bytes(&text) < sizeof name.text) memcpy(name.text, text.data, array_bytes(&text));
  tensor_set_type(t, name.text);
  if (!t->group) t->type = DTYPE_NONE;
  if (t->blocks)
    t->columns = t->columns / t->blocks->bytes * t->blocks->columns;
  else if (t->type == DTYPE_I4)
    t->columns *= 2;
}

static bool read_tensor(const Catalog *catalog, const Dataset *dataset, Record *record,
                        Error *error) {
  Tensor *t = &record->content;
  t->type = DTYPE_NONE;
  for (DType type = DTYPE_F32; type <= DTYPE_FP8; type++)
    if (ELEMENTS[type] == dataset->array.kind && dtype_size(type) == (size_t)dataset->array.width)
      t->type = type;
  t->rows = dataset->rows;
  t->columns = t->rows > 0 ? dataset->array.count / t->rows : 0;
  Array scales = companion(catalog, "scales", t), offsets = companion(catalog, "offsets", t);
  Array type = companion(catalog, "types", t);
  t->scales = scales.data;
  t->offsets = offsets.data;
  if (type.data) read_grouped_type(type, t);
  return record_check_sizes(record, array_bytes(&dataset->array), array_bytes(&scales),
                            array_bytes(&offsets), error);
}

// RECORD_KINDS if the dataset is no record.
static RecordKind kind_of(const Dataset *dataset) {
  RecordKind kind = 0;
  for (; kind < RECORD_KINDS; kind++) {
    size_t length = strlen(RECORD_SECTIONS[kind]);
    if (strncmp(dataset->path, RECORD_SECTIONS[kind], length) == 0 && dataset->path[length] == '/')
      break;
  }
  return kind;
}

static bool read_records(const Catalog *catalog, Record *records, int *count, Error *error) {
  int others = SCALAR_DATASETS;
  for (const Dataset *d = catalog->datasets; d < catalog->datasets + catalog->count; d++) {
    RecordKind kind = kind_of(d);
    if (kind == RECORD_KINDS) continue;
    if (d->checksum < 0) return FAIL(error, "dataset %s has no crc32 attribute", d->path);
    Record *record = &records[(*count)++];
    *record =
        record_of_bytes(kind, strchr(d->path, '/') + 1, d->array.data, array_bytes(&d->array));
    record->checksum = (uint32_t)d->checksum;
    record->content.mapped = true;
    if (kind == RECORD_TENSOR && !read_tensor(catalog, d, record, error)) return false;
    others += !!record->content.scales + !!record->content.offsets + !!record->content.group;
  }
  return *count + others == catalog->count ||
         FAIL(error, "the file has datasets that this version of xfrun does not know");
}

bool native_hdf5_read(Model *model, const Catalog *catalog, Error *error) {
  model->format = "xfrun HDF5";
  Closing closing;
  if (!read_scalars(catalog, &closing, error)) return false;
  Record *records = calloc((size_t)catalog->count, sizeof *records);
  if (!records) return FAIL_MEMORY(error);
  int count = 0;
  bool ok = read_records(catalog, records, &count, error) &&
            records_load(model, records, count, closing, error);
  free(records);
  return ok;
}

// Writing

typedef struct {
  RecordWriter base;
  hid_t file;
  hid_t group_options, dataset_options;
} Writer;

typedef struct {
  Array array;
  int rank;  // of numbers: 0, 1 or 2
  int64_t rows;
  const uint32_t *checksum;  // may be NULL
} Value;

// libhdf5 leaves the reason for a failed write in errno.
static bool fail_to_write(Error *error) {
  return FAIL(error, "%s", errno ? strerror(errno) : "the HDF5 library could not write it");
}

static bool put_checksum(hid_t dataset, const uint32_t *checksum) {
  hid_t space = H5Screate(H5S_SCALAR);
  hid_t attribute = H5Acreate2(dataset, "crc32", H5T_STD_U32LE, space, H5P_DEFAULT, H5P_DEFAULT);
  bool ok = H5Awrite(attribute, H5T_NATIVE_UINT32, checksum) >= 0;
  H5Sclose(space);
  return H5Aclose(attribute) >= 0 && ok;
}

static hid_t space_of(const Value *value) {
  hsize_t count = (hsize_t)value->array.count, rows = (hsize_t)value->rows;
  if (value->rank == 0) return H5Screate(count ? H5S_SCALAR : H5S_NULL);
  if (value->rank == 1) return H5Screate_simple(1, &count, NULL);
  return H5Screate_simple(2, (hsize_t[]){rows, count / rows}, NULL);
}

static bool put(Writer *writer, const char *group, const char *name, Value value, Error *error) {
  const Array *array = &value.array;
  char path[MAX_DATASET_PATH];
  snprintf(path, sizeof path, "%s/%s", group, name);
  errno = 0;
  if (group[0] && H5Lexists(writer->file, group, H5P_DEFAULT) == 0)
    H5Gclose(H5Gcreate2(writer->file, group, H5P_DEFAULT, writer->group_options, H5P_DEFAULT));
  bool text = array->kind == ELEMENT_TEXT && array->count > 0;
  hid_t type = hdf5_type(array->kind, (size_t)(text ? array->count : array->width));
  hid_t space = space_of(&value);
  hid_t dataset = H5Dcreate2(writer->file, path, type, space, H5P_DEFAULT, writer->dataset_options,
                             H5P_DEFAULT);
  bool ok =
      dataset >= 0 &&
      (!array->count || H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, array->data) >= 0) &&
      (!value.checksum || put_checksum(dataset, value.checksum));
  ok = H5Dclose(dataset) >= 0 && ok;
  H5Sclose(space);
  H5Tclose(type);
  return ok || fail_to_write(error);
}

static bool put_number(Writer *writer, const char *group, const char *name, uint32_t number,
                       Error *error) {
  return put(writer, group, name, (Value){.array = {ELEMENT_UNSIGNED, 4, 1, &number, false}},
             error);
}

static bool put_grouped(Writer *writer, const Record *record, Error *error) {
  const Tensor *t = &record->content;
  TypeName name = tensor_type_name(t);
  Value type = {.array = {ELEMENT_TEXT, 1, (int64_t)strlen(name.text), name.text, false}};
  Array bytes = {ELEMENT_UNSIGNED, 1, (int64_t)tensor_bytes(t), t->data, false};
  Array values = {ELEMENT_FLOAT, t->half_scales ? 2 : 4, t->rows * (t->columns / t->group),
                  t->scales, false};
  Value scales = {values, 2, t->rows, NULL}, offsets = scales;
  offsets.array.data = t->offsets;
  return put(writer, "tensors", t->name, (Value){bytes, 2, t->rows, &record->checksum}, error) &&
         put(writer, "types", t->name, type, error) &&
         (!t->scales || put(writer, "scales", t->name, scales, error)) &&
         (!t->offsets || put(writer, "offsets", t->name, offsets, error));
}

static bool put_record(RecordWriter *base, const Record *record, Error *error) {
  Writer *writer = (Writer *)base;
  const Tensor *t = &record->content;
  if (t->group) return put_grouped(writer, record, error);
  const ElementKind kinds[RECORD_KINDS] = {ELEMENT_TEXT, ELEMENT_UNSIGNED, ELEMENTS[t->type]};
  const int ranks[RECORD_KINDS] = {0, 1, 2};
  Array data = {kinds[record->kind], (int)dtype_size(t->type), t->rows * t->columns, t->data,
                false};
  Value value = {data, ranks[record->kind], t->rows, &record->checksum};
  Value scales = {.array = {ELEMENT_FLOAT, 4, t->rows, t->scales, false}, .rank = 1};
  return put(writer, RECORD_SECTIONS[record->kind], t->name, value, error) &&
         (!record_scale_bytes(record) || put(writer, "scales", t->name, scales, error));
}

static bool close_file(RecordWriter *base, const Closing *closing, Error *error) {
  Writer *writer = (Writer *)base;
  bool ok = closing && put_number(writer, "end", "records", closing->records, error) &&
            put_number(writer, "end", "crc32_sum", closing->checksum_sum, error);
  H5Pclose(writer->group_options);
  H5Pclose(writer->dataset_options);
  errno = 0;
  if (H5Fclose(writer->file) < 0 && ok) ok = fail_to_write(error);
  free(writer);
  return ok;
}

// New creation options, under which the same model always gives the same bytes.
static hid_t without_times(hid_t kind) {
  hid_t options = H5Pcreate(kind);
  H5Pset_obj_track_times(options, false);
  return options;
}

static hid_t create_file(const char *path) {
  hid_t access = hdf5_start();
  // From the layout of version 1.8 on, HDF5's own structures have checksums.
  H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
  // Without this buffer a failure to write shows in H5Dwrite, not later while closing.
  H5Pset_sieve_buf_size(access, 0);
  hid_t creation = without_times(H5P_FILE_CREATE);
  errno = 0;
  hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, creation, access);
  H5Pclose(creation);
  H5Pclose(access);
  return file;
}

RecordWriter *native_hdf5_create(const char *path, Error *error) {
  Writer *writer = malloc(sizeof *writer);
  hid_t file = writer ? create_file(path) : -1;
  if (file < 0) {
    fail_to_write(error);
    free(writer);
    return NULL;
  }
  *writer = (Writer){{put_record, close_file},
                     file,
                     without_times(H5P_GROUP_CREATE),
                     without_times(H5P_DATASET_CREATE)};
  Value format = {.array = {ELEMENT_TEXT, 1, sizeof FORMAT_NAME - 1, FORMAT_NAME, false}};
  if (put(writer, "", "format", format, error) &&
      put_number(writer, "", "version", FORMAT_VERSION, error))
    return &writer->base;
  close_file(&writer->base, NULL, error);
  return NULL;
}
