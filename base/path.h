// Where the name of a file to be written leads.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

// Follows symbolic links, to a file that need not exist. It stops at the name of a stream. If it
// fails, errno says why.
bool path_follow(const char *path, char followed[PATH_MAX]);

// Names such as /dev/stdout mean an open stream, even when a file is behind it.
bool path_is_stream(const char *path);

static inline bool is_same_file(const struct stat *a, const struct stat *b) {
  return S_ISREG(a->st_mode) && a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

// Whether `path`, which may be NULL, leads to this very regular file.
bool path_leads_to(const char *path, const struct stat *file);

// Gives a file that will replace `old` its owner and permissions, as far as this user may.
void file_take_over(int file, const struct stat *old);
