// An input as a file with a path, for readers that open one.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
  int fd;  // the caller closes it
  char path[32];
} MemoryFile;

static inline MemoryFile memory_file(const void *data, size_t size) {
  MemoryFile file = {.fd = memfd_create("input", 0)};
  if (file.fd < 0 || write(file.fd, data, size) != (ssize_t)size) abort();
  snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.fd);
  return file;
}
