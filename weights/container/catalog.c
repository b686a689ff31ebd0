#include "weights/container/catalog.h"

#include "base/list.h"
#include "base/machine.h"
#include "weights/container/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DATASETS = 1 << 17 };

static const char DAMAGED[] = "the HDF5 file is cut off or damaged";

static const char *const REFUSALS[SCAN_OUTCOMES] = {
    [SCAN_EXTERNAL_LINK] = "is an external or soft link, which xfrun does not follow",
    [SCAN_EXTERNAL_STORAGE] = "has external storage, which xfrun does not open",
    [SCAN_NOT_CONTIGUOUS] = ("is filtered, chunked or compact, which xfrun does not read; "
                             "`h5repack -f NONE -l CONTI IN OUT` makes a plain copy"),
    [SCAN_LONG_PATH] = "has too long a name",
};

static void limit(int resource, rlim_t most) { setrlimit(resource, &(struct rlimit){most, most}); }

static rlim_t address_space_in_use(void) {
  char pages[32] = "";
  int file = open("/proc/self/statm", O_RDONLY);
  if (file < 0 || read(file, pages, sizeof pages - 1) <= 0) return 0;
  return strtoull(pages, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);
}

static _Noreturn void run_child(const char *path, size_t size, int out) {
  // A crash here is reported by the parent, as a damaged file, and should leave no other trace.
  close(STDERR_FILENO);
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_CPU, 3 + (size >> 22));
  rlim_t in_use = address_space_in_use();
  if (in_use) limit(RLIMIT_AS, in_use + (512 << 20));
  scan_hdf5(path, out);
  machine_exit(0);
}

typedef struct {
  Catalog *catalog;
  Bytes content;
  // Bytes that datasets may still cover. Hard links can name the same bytes many times over; twice
  // the file leaves room for tied tables, and keeps a small file from posing as a huge one.
  size_t allowance;
} Collector;

static bool place(Collector *collector, Dataset *dataset, uint64_t offset, Error *error) {
  Array *array = &dataset->array;
  size_t size = collector->content.size, bytes = 0;
  if (array->count < 0 || __builtin_mul_overflow(array->count, array->width, &bytes) ||
      (bytes && (offset > size || bytes > size - offset)))
    return FAIL(error, "dataset %s has no data inside the file", dataset->path);
  if (bytes > collector->allowance) return FAIL(error, "datasets overlap at %s", dataset->path);
  collector->allowance -= bytes;
  array->data = collector->content.data + (bytes ? offset : 0);
  array->mapped = true;
  return true;
}

static bool append(Catalog *catalog, const Dataset *dataset, Error *error) {
  if (catalog->count == MAX_DATASETS) return FAIL(error, "more than %d datasets", MAX_DATASETS);
  return LIST_APPEND(catalog->datasets, catalog->count, dataset, error);
}

// The child's memory may have been overwritten, so nothing that it says is taken on trust.
static bool is_sound(const Array *array) {
  int width = array->width;
  if (array->kind == ELEMENT_SIGNED || array->kind == ELEMENT_UNSIGNED)
    return width == 1 || width == 2 || width == 4 || width == 8;
  if (array->kind == ELEMENT_FLOAT) return width == 2 || width == 4 || width == 8;
  if (array->kind == ELEMENT_BFLOAT) return width == 2;
  return array->kind == ELEMENT_TEXT ? width == 1 : array->kind == ELEMENT_OTHER && width == 0;
}

static bool collect(int in, Collector *collector, Error *error) {
  for (ScanReport report;;) {
    if (TEMP_FAILURE_RETRY(read(in, &report, sizeof report)) != sizeof report)
      return FAIL(error, DAMAGED);
    if (report.outcome == SCAN_DONE) return true;
    report.dataset.path[MAX_DATASET_PATH - 1] = 0;
    if (report.outcome > SCAN_DAMAGED && report.outcome < SCAN_OUTCOMES)
      return FAIL(error, "%s %s", report.dataset.path, REFUSALS[report.outcome]);
    if (report.outcome != SCAN_DATASET || !is_sound(&report.dataset.array))
      return FAIL(error, DAMAGED);
    if (!place(collector, &report.dataset, report.offset, error) ||
        !append(collector->catalog, &report.dataset, error))
      return false;
  }
}

// A Dataset begins with its path, so this compares datasets, paths, or one with the other.
static int compare_paths(const void *a, const void *b) { return strcmp(a, b); }

bool catalog_read(const char *path, Bytes content, Catalog *catalog, Error *error) {
  *catalog = (Catalog){0};
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return FAIL(error, "cannot make a pipe: %s", strerror(errno));
  pid_t child = fork();
  if (child == 0) {
    close(ends[0]);
    run_child(path, content.size, ends[1]);
  }
  bool ok = child > 0 || FAIL(error, "cannot start a process to read it: %s", strerror(errno));
  close(ends[1]);
  ok = ok && collect(ends[0], &(Collector){catalog, content, 2 * content.size}, error);
  close(ends[0]);  // a child that is still reporting now fails to, and ends
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
  if (catalog->count) qsort(catalog->datasets, catalog->count, sizeof(Dataset), compare_paths);
  return ok;
}

const Dataset *catalog_find(const Catalog *catalog, const char *path) {
  if (catalog->count == 0) return NULL;
  return bsearch(path, catalog->datasets, catalog->count, sizeof(Dataset), compare_paths);
}

bool catalog_has_group(const Catalog *catalog, const char *name) {
  size_t length = strlen(name);
  for (int i = 0; i < catalog->count; i++) {
    const char *path = catalog->datasets[i].path;
    if (strncmp(path, name, length) == 0 && path[length] == '/') return true;
  }
  return false;
}
