#include "base/machine.h"

#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { LINE = 1024 };

// Finds the first line of a file that holds `key`, and keeps what follows the key.
static bool read_after(const char *path, const char *key, char rest[LINE]) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  const char *found = NULL;
  while (!found && fgets(rest, LINE, file)) found = strstr(rest, key);
  (void)fclose(file);
  if (!found) return false;
  found += strlen(key);
  memmove(rest, found, strlen(found) + 1);
  rest[strcspn(rest, "\n")] = '\0';
  return true;
}

// Number `index` after `key` in a file. NaN stands for a missing file or a word such as "max".
static double read_number(const char *folder, const char *name, const char *key, int index) {
  char path[2 * LINE + 64], rest[LINE];
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  if (!read_after(path, key, rest)) return NAN;
  char *at = rest, *end = NULL;
  double value = NAN;
  for (int i = 0; i <= index; i++, at = end) {
    value = strtod(at, &end);
    if (end == at) return NAN;
  }
  return value;
}

static double cores_v2(const char *group) {
  return read_number(group, "cpu.max", "", 0) / read_number(group, "cpu.max", "", 1);
}

static double cores_v1(const char *group) {
  double quota = read_number(group, "cpu.cfs_quota_us", "", 0);
  return quota > 0 ? quota / read_number(group, "cpu.cfs_period_us", "", 0) : NAN;
}

// Cached files count against a group's limit but give way, so only anonymous memory is taken off.
static double room_v2(const char *group) {
  return read_number(group, "memory.max", "", 0) - read_number(group, "memory.stat", "anon ", 0);
}

static double room_v1(const char *group) {
  return read_number(group, "memory.limit_in_bytes", "", 0) -
         read_number(group, "memory.stat", "total_rss ", 0);
}

// The least `limit` of this process's control group and those above it. `key` marks the group's
// line in /proc/self/cgroup.
static double tightest(const char *mount, const char *key, double (*limit)(const char *)) {
  char line[LINE], group[2 * LINE];
  const char *own = read_after("/proc/self/cgroup", key, line) ? strchr(line, '/') : NULL;
  (void)snprintf(group, sizeof group, "%s%s", mount, own ? own : "");
  double lowest = limit(group);
  for (char *slash; (slash = strrchr(group + strlen(mount), '/'));) {
    *slash = '\0';
    lowest = fmin(lowest, limit(group));
  }
  return lowest;
}

int machine_threads(void) {
  double quota = fmin(tightest("/sys/fs/cgroup", "0::", cores_v2),
                      tightest("/sys/fs/cgroup/cpu", ":cpu,", cores_v1));
  // OpenMP counts the affinity mask, and lets OMP_NUM_THREADS ask for fewer.
  double cores = fmin(omp_get_num_procs(), omp_get_max_threads());
  return (int)fmax(1, fmin(cores, round(quota)));
}

size_t machine_free_memory(void) {
  double available = read_number("/proc", "meminfo", "MemAvailable:", 0) * 1024;
  if (isnan(available))
    available = (double)sysconf(_SC_AVPHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  double room = fmin(tightest("/sys/fs/cgroup", "0::", room_v2),
                     tightest("/sys/fs/cgroup/memory", ":memory:", room_v1));
  return (size_t)fmax(0, fmin(available, room));
}

void machine_name(char *name, size_t size) {
  char rest[LINE];
  bool named = read_after("/proc/cpuinfo", "model name\t: ", rest) && strcmp(rest, "unknown") != 0;
  (void)snprintf(name, size, "%.*s", (int)size - 1, named ? rest : "CPU");
}

void machine_prefer_huge_pages(void *memory, size_t bytes) {
  size_t lead = -(uintptr_t)memory % HUGE_PAGE;
  if (bytes >= lead + HUGE_PAGE) madvise((char *)memory + lead, bytes - lead, MADV_HUGEPAGE);
}

double machine_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void machine_exit(int status) {
#ifdef __clang__
  // LLVM's OpenMP keeps a file in /dev/shm for each process, until it is shut down.
  omp_pause_resource_all(omp_pause_hard);
#endif
  _exit(status);
}
