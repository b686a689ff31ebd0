// The process ends with the scan, so handles are closed only where they would pile up.
#include "weights/container/scan.h"

#include "weights/container/hdf5_library.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  int out;
  ScanReport report;
} Scan;

static bool send_report(const Scan *scan) {
  // It is smaller than PIPE_BUF, so it goes whole or not at all.
  return write(scan->out, &scan->report, sizeof scan->report) == sizeof scan->report;
}

static ElementKind number_kind(hid_t type) {
  // Booleans are enumerations over an integer type.
  hid_t base = H5Tget_class(type) == H5T_ENUM ? H5Tget_super(type) : H5Tcopy(type);
  if (H5Tget_size(base) == 1) H5Tset_order(base, H5T_ORDER_LE);
  ElementKind found = ELEMENT_OTHER;
  for (ElementKind kind = ELEMENT_SIGNED; kind <= ELEMENT_BFLOAT && !found; kind++) {
    hid_t known = hdf5_type(kind, H5Tget_size(type));
    if (known < 0) continue;
    if (H5Tequal(base, known) > 0) found = kind;
    H5Tclose(known);
  }
  H5Tclose(base);
  return found;
}

static void describe_elements(hid_t dataset, Array *array) {
  hid_t type = H5Dget_type(dataset);
  size_t width = H5Tget_size(type);
  bool text = H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) == 0;
  if (text && array->count <= 1) {
    *array = (Array){.kind = ELEMENT_TEXT, .width = 1, .count = array->count * (int64_t)width};
  } else {
    array->kind = number_kind(type);
    array->width = array->kind == ELEMENT_OTHER ? 0 : (int)width;
  }
  H5Tclose(type);
}

static bool describe_shape(hid_t dataset, Dataset *out) {
  hid_t space = H5Dget_space(dataset);
  hsize_t sizes[H5S_MAX_RANK];
  int rank = H5Sget_simple_extent_ndims(space);
  if (rank == 2 && H5Sget_simple_extent_dims(space, sizes, NULL) == 2)
    out->rows = (int64_t)sizes[0];
  out->array.count = H5Sget_simple_extent_npoints(space);
  H5Sclose(space);
  return rank >= 0 && out->array.count >= 0;
}

static int64_t read_checksum(hid_t dataset) {
  if (H5Aexists(dataset, "crc32") <= 0) return -1;
  hid_t attribute = H5Aopen(dataset, "crc32", H5P_DEFAULT), space = H5Aget_space(attribute);
  uint32_t value = 0;
  bool ok = H5Sget_simple_extent_npoints(space) == 1 &&
            H5Aread(attribute, H5T_NATIVE_UINT32, &value) >= 0;
  H5Sclose(space);
  H5Aclose(attribute);
  return ok ? (int64_t)value : -1;
}

// This comes first, since even asking for a virtual dataset's shape opens other files.
static ScanOutcome check_storage(hid_t dataset) {
  hid_t properties = H5Dget_create_plist(dataset);
  H5D_layout_t layout = H5Pget_layout(properties);
  int external_files = H5Pget_external_count(properties), filters = H5Pget_nfilters(properties);
  H5Pclose(properties);
  if (layout < 0 || external_files < 0 || filters < 0) return SCAN_DAMAGED;
  if (external_files > 0 || layout == H5D_VIRTUAL) return SCAN_EXTERNAL_STORAGE;
  return layout == H5D_CONTIGUOUS && filters == 0 ? SCAN_DATASET : SCAN_NOT_CONTIGUOUS;
}

static ScanOutcome describe(hid_t dataset, ScanReport *report) {
  ScanOutcome outcome = check_storage(dataset);
  if (outcome != SCAN_DATASET) return outcome;
  if (!describe_shape(dataset, &report->dataset)) return SCAN_DAMAGED;
  describe_elements(dataset, &report->dataset.array);
  report->dataset.checksum = read_checksum(dataset);
  report->offset = H5Dget_offset(dataset);
  return SCAN_DATASET;
}

static ScanOutcome report_link(hid_t root, const char *path, const H5L_info_t *link, Scan *scan) {
  if (strlen(path) >= MAX_DATASET_PATH) return SCAN_LONG_PATH;
  // A soft link could lead on to an external one, so neither is followed.
  if (link->type != H5L_TYPE_HARD) return SCAN_EXTERNAL_LINK;
  hid_t object = H5Oopen(root, path, H5P_DEFAULT);
  if (object < 0) return SCAN_DAMAGED;
  ScanOutcome outcome = SCAN_DATASET;
  if (H5Iget_type(object) == H5I_DATASET) {
    outcome = describe(object, &scan->report);
    if (outcome == SCAN_DATASET && !send_report(scan)) outcome = SCAN_DAMAGED;
  }
  H5Oclose(object);
  return outcome;
}

static herr_t visit(hid_t root, const char *path, const H5L_info_t *link, void *context) {
  Scan *scan = context;
  memset(&scan->report, 0, sizeof scan->report);
  snprintf(scan->report.dataset.path, MAX_DATASET_PATH, "%s", path);
  scan->report.outcome = report_link(root, path, link, scan);
  return scan->report.outcome != SCAN_DATASET;  // a positive value stops the walk
}

void scan_hdf5(const char *path, int out) {
  Scan scan = {.out = out};
  hid_t file = H5Fopen(path, H5F_ACC_RDONLY, hdf5_start());
  herr_t status = file < 0 ? -1 : H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, visit, &scan);
  if (status <= 0) scan.report.outcome = status == 0 ? SCAN_DONE : SCAN_DAMAGED;
  send_report(&scan);
}
