// For the checks that keep an output from overwriting something that is being read.
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

// Whether `path`, which may be NULL, leads to this very regular file.
static inline bool is_same_file(const char *path, const struct stat *file) {
  struct stat other;
  return path && stat(path, &other) == 0 && S_ISREG(file->st_mode) &&
         other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}
