#include "base/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

bool path_is_stream(const char *path) {
  return !strncmp(path, "/dev/std", 8) || !strncmp(path, "/dev/fd/", 8) ||
         (!strncmp(path, "/proc/", 6) && strstr(path, "/fd/"));
}

bool path_follow(const char *path, char followed[PATH_MAX]) {
  char link[PATH_MAX];
  size_t folder = 0;
  for (int i = 0; i < MAX_LINKS; i++) {
    errno = ENAMETOOLONG;
    if (folder + strlen(path) >= PATH_MAX) return false;
    memcpy(followed + folder, path, strlen(path) + 1);
    ssize_t size = path_is_stream(followed) ? -1 : readlink(followed, link, sizeof link - 1);
    if (size < 0) return true;
    link[size] = '\0';
    path = link;
    const char *slash = strrchr(followed, '/');
    folder = slash && link[0] != '/' ? (size_t)(slash + 1 - followed) : 0;
  }
  errno = ELOOP;
  return false;
}

bool path_leads_to(const char *path, const struct stat *file) {
  struct stat other;
  return path && stat(path, &other) == 0 && is_same_file(&other, file);
}

void file_take_over(int file, const struct stat *old) {
  mode_t mode = old->st_mode & ACCESSPERMS;
  // What the old group was allowed must not pass to another.
  if (fchown(file, old->st_uid, old->st_gid) != 0 && fchown(file, (uid_t)-1, old->st_gid) != 0)
    mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(file, mode);
}
