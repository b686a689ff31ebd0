#include "weights/checkpoint/folder.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static bool stays_inside(const char *file) {
  if (file[0] == '/' || file[0] == '\0') return false;
  for (const char *part = file; *part; part += strspn(part, "/")) {
    size_t length = strcspn(part, "/");
    if (length == 2 && strncmp(part, "..", 2) == 0) return false;
    part += length;
  }
  return true;
}

bool folder_find(const Folder *folder, const char *file, char path[PATH_MAX], bool *found,
                 Error *error) {
  if (!stays_inside(file)) return FAIL(error, "the path '%s' leaves the model's folder", file);
  if (snprintf(path, PATH_MAX, "%s/%s", folder->path, file) >= PATH_MAX)
    return FAIL(error, "the path of %s is too long", file);
  if (folder->hub && folder->lenient && found) return hub_try(folder->hub, file, found, error);
  if (folder->hub) return hub_fetch(folder->hub, file, found, error);
  // A dangling link counts as there, so that opening it fails and is not taken for "no such file".
  struct stat status;
  bool there = lstat(path, &status) == 0;
  if (!there && (!found || errno != ENOENT)) return FAIL(error, "%s: %s", file, strerror(errno));
  if (found) *found = there;
  return true;
}

bool folder_refuse_pointer(const void *data, size_t size, Error *error) {
  static const char START[] = "version https://git-lfs";
  if (size < sizeof START || memcmp(data, START, sizeof START - 1) != 0) return true;
  return FAIL(error, "this is a Git LFS pointer, not the file itself; run 'git lfs pull'");
}
