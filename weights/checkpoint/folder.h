// A Hugging Face folder, on disk or on the hub. Hub files are fetched as they are asked for.
#pragma once

#include "weights/hub/hub.h"

#include <limits.h>

typedef struct {
  const char *path;
  Hub *hub;      // NULL for a local folder
  bool lenient;  // a file of which nothing can be learnt counts as absent
} Folder;

static inline Folder folder_lenient(const Folder *folder, bool lenient) {
  return (Folder){folder->path, folder->hub, lenient};
}

// Gives the path of `file`, which must not lead out of the folder. With `found` NULL the file is
// required; otherwise *found says whether it is there.
bool folder_find(const Folder *, const char *file, char path[PATH_MAX], bool *found, Error *);

// Fails, saying how to get the real file, if these bytes are a Git LFS pointer.
bool folder_refuse_pointer(const void *data, size_t size, Error *);
