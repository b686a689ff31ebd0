// One repository's folder in the cache, laid out and locked as huggingface_hub does it:
//
//   models--OWNER--NAME/refs/REVISION           holds the commit that a branch or tag means
//                       blobs/ETAG              a file's contents
//                       snapshots/COMMIT/FILE   a link to a blob
//                       .no_exist/COMMIT/FILE   says that the commit has no such file
//                       trees/COMMIT.json       lists the commit's files, if Python has asked
//                       .not_served/COMMIT/FILE xfrun's own: a mirror had no such file
//   .locks/models--OWNER--NAME/ETAG.lock
//
// Callers pass only names that they have checked, and no longer than CACHE_NAME_MAX.
#pragma once

#include "base/error.h"
#include "weights/hub/digest.h"

#include <limits.h>

enum { CACHE_NAME_MAX = 512, CACHE_ROOT_MAX = PATH_MAX - 3 * CACHE_NAME_MAX };

typedef struct {
  char root[CACHE_ROOT_MAX], folder[256];
} Cache;

bool cache_init(Cache *, const char *root, const char *repository, Error *);

// Writes the path of something in the repository's folder, and returns it.
const char *cache_path(const Cache *, char path[PATH_MAX], const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Whether `text` is exactly that many lower-case hexadecimal digits.
bool is_hash(const char *text, size_t digits);

bool cache_read_ref(const Cache *, const char *revision, char commit[SHA1_DIGITS + 1]);
bool cache_has_weights(const Cache *, const char *commit);

// These two only save later requests, so in a read-only cache they quietly do nothing.
void cache_write_ref(const Cache *, const char *revision, const char *commit);
void cache_note(const Cache *, const char *area, const char *commit, const char *file);

// Whether the commit's list of files is cached, and lacks this one.
bool cache_tree_lacks(const Cache *, const char *commit, const char *file);

// Waits for the sole right to write a blob. Returns a descriptor to close afterwards, or -1.
int cache_lock_blob(const Cache *, const char *etag, Error *);
bool cache_link(const Cache *, const char *commit, const char *file, const char *etag, Error *);
