// An input as a file, for readers that open one. It needs a real name: libhdf5 resolves links, and
// so refuses a file that is only in /proc/self/fd.
#pragma once

#include <stdlib.h>
#include <unistd.h>

typedef struct {
  int fd;
  char path[32];
} InputFile;

static inline InputFile input_file(const void *data, size_t size) {
  InputFile file = {.path = "/tmp/xfrun-fuzz-XXXXXX"};
  file.fd = mkstemp(file.path);
  if (file.fd < 0 || write(file.fd, data, size) != (ssize_t)size) abort();
  return file;
}

static inline void input_file_remove(const InputFile *file) {
  close(file->fd);
  unlink(file->path);
}
