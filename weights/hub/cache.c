#include "weights/hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

bool cache_init(Cache *cache, const char *root, const char *repository, Error *error) {
  int owner = (int)strcspn(repository, "/");
  snprintf(cache->folder, sizeof cache->folder, "models--%.*s%s%s", owner, repository,
           repository[owner] ? "--" : "", repository[owner] ? repository + owner + 1 : "");
  return snprintf(cache->root, sizeof cache->root, "%s", root) < CACHE_ROOT_MAX ||
         FAIL(error, "the download cache's path is too long");
}

const char *cache_path(const Cache *cache, char path[PATH_MAX], const char *format, ...) {
  int length = snprintf(path, PATH_MAX, "%s/%s/", cache->root, cache->folder);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(path + length, PATH_MAX - length, format, arguments);
  va_end(arguments);
  return path;
}

bool is_hash(const char *text, size_t digits) {
  return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

// A failure shows when the file itself is made.
static void make_parents(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, 0777);
    *slash = '/';
  }
}

static bool cannot_write(const char *path, Error *error) {
  return FAIL(error, "cannot write %s: %s (HF_HOME moves the cache)", path, strerror(errno));
}

bool cache_read_ref(const Cache *cache, const char *revision, char commit[SHA1_DIGITS + 1]) {
  char path[PATH_MAX];
  FILE *file = fopen(cache_path(cache, path, "refs/%s", revision), "re");
  if (!file) return false;
  commit[fread(commit, 1, SHA1_DIGITS, file)] = '\0';
  fclose(file);
  return is_hash(commit, SHA1_DIGITS);
}

void cache_write_ref(const Cache *cache, const char *revision, const char *commit) {
  char path[PATH_MAX], draft[PATH_MAX], old[SHA1_DIGITS + 1];
  if (cache_read_ref(cache, revision, old) && !strcmp(old, commit)) return;
  cache_path(cache, path, "refs/%s", revision);
  make_parents(path);
  FILE *file = fopen(cache_path(cache, draft, ".ref-%d", (int)getpid()), "we");
  if (!file) return;
  fputs(commit, file);
  if (fclose(file) != 0 || rename(draft, path) != 0) unlink(draft);
}

bool cache_has_weights(const Cache *cache, const char *commit) {
  char path[PATH_MAX];
  DIR *folder = opendir(cache_path(cache, path, "snapshots/%s", commit));
  if (!folder) return false;
  bool found = false;
  for (const struct dirent *entry; !found && (entry = readdir(folder));)
    found = (!fnmatch("*.safetensors", entry->d_name, 0) || !fnmatch("*.bin", entry->d_name, 0)) &&
            faccessat(dirfd(folder), entry->d_name, F_OK, 0) == 0;
  closedir(folder);
  return found;
}

void cache_note(const Cache *cache, const char *area, const char *commit, const char *file) {
  char path[PATH_MAX];
  cache_path(cache, path, "%s/%s/%s", area, commit, file);
  make_parents(path);
  int marker = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (marker >= 0) close(marker);
}

bool cache_tree_lacks(const Cache *cache, const char *commit, const char *file) {
  char path[PATH_MAX];
  json_t *tree = json_load_file(cache_path(cache, path, "trees/%s.json", commit), 0, NULL);
  const json_t *files = json_object_get(tree, "files");
  bool lacks = json_integer_value(json_object_get(tree, "format_version")) == 1 &&
               json_object_size(files) && !json_object_get(files, file);
  json_decref(tree);
  return lacks;
}

int cache_lock_blob(const Cache *cache, const char *etag, Error *error) {
  char path[PATH_MAX];
  cache_path(cache, path, "blobs/");
  make_parents(path);
  cache_path(cache, path, "../.locks/%s/%s.lock", cache->folder, etag);
  make_parents(path);
  for (;;) {
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0) {
      cannot_write(path, error);
      return -1;
    }
    // Some cluster file systems have no locks. There the hash check guards against a collision.
    if (flock(lock, LOCK_EX) != 0 && errno != EINTR) return lock;
    // The last holder may have removed the file, and a lock on that one would exclude nobody.
    struct stat status;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 && (fstat(lock, &status) != 0 || status.st_nlink > 0))
      return lock;
    close(lock);
  }
}

bool cache_link(const Cache *cache, const char *commit, const char *file, const char *etag,
                Error *error) {
  char path[PATH_MAX], target[PATH_MAX], *end = target;
  if (access(cache_path(cache, path, "snapshots/%s/%s", commit, file), F_OK) == 0) return true;
  for (const char *slash = file; (slash = strchr(slash, '/')); slash++) end = stpcpy(end, "../");
  stpcpy(stpcpy(end, "../../blobs/"), etag);
  make_parents(path);
  unlink(path);  // a link whose blob was deleted
  if (symlink(target, path) == 0 || errno == EEXIST) return true;
  // Where links are not supported, the snapshot holds the file itself.
  return rename(cache_path(cache, target, "blobs/%s", etag), path) == 0 ||
         cannot_write(path, error);
}
