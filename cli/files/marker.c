#include "cli/files/marker.h"

#include "cli/files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#define ENDING ".unfinished"
#define HEADING "xfrun has not finished this output. Run the same command with --resume.\n"
#define REPLACES "The file beside this one is as it was. The new lines are in *" ENDING ".new.\n"
enum { MARKER_BYTES = sizeof HEADING + sizeof REPLACES + RECEIPT_BYTES };

static bool add_ending(char named[PATH_MAX], const char *path, const char *ending) {
  errno = ENAMETOOLONG;
  return snprintf(named, PATH_MAX, "%s%s", path, ending) < PATH_MAX;
}

bool output_names(OutputNames *names, const char *name, Error *error) {
  names->alias[0] = '\0';
  return (path_follow(name, names->file) && add_ending(names->marker, names->file, ENDING) &&
          add_ending(names->replacement, names->marker, ".new") &&
          (!strcmp(name, names->file) || add_ending(names->alias, name, ENDING))) ||
         cannot_write(name, error);
}

// Some cluster file systems have no locks, which is no reason to stop.
bool output_lock(int file, const char *name, Error *error) {
  return flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
         FAIL(error, "another xfrun is writing %s", name);
}

static bool open_locked(Marker *marker, const char *name, Error *error) {
  const char *path = marker->names.marker;
  for (struct stat file = {0}; !file.st_nlink;) {  // its holder may have just removed it
    marker_close(marker);
    marker->was_there = access(path, F_OK) == 0;
    marker->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (marker->fd < 0) return cannot_write(errno == ENOENT ? name : path, error);
    if (!output_lock(marker->fd, name, error)) return false;
    if (fstat(marker->fd, &file) != 0) return cannot_write(path, error);
  }
  return true;
}

bool marker_lock(Marker *marker, const char *name, MarkerContent *content, bool *found,
                 Error *error) {
  const OutputNames *names = &marker->names;
  if (!open_locked(marker, name, error)) return false;
  char text[MARKER_BYTES] = "", real[PATH_MAX];
  ssize_t size = pread(marker->fd, text, sizeof text - 1, 0);
  if (size < 0) return cannot_read(names->marker, error);
  // A crash of the machine may leave zeros in place of the text.
  if (text[0] && strncmp(text, HEADING, MIN((size_t)size, strlen(HEADING))) != 0)
    return FAIL(error, "%s is in the way, and is not xfrun's; move it", names->marker);
  marker->locked = true;
  if (names->alias[0] && realpath(names->marker, real)) (void)!symlink(real, names->alias);
  const char *rest = text + strlen(HEADING);
  content->replaces = !strncmp(rest, REPLACES, strlen(REPLACES));
  *found = receipt_parse(&content->receipt, rest + (content->replaces ? strlen(REPLACES) : 0));
  return true;
}

bool marker_clear(const Marker *marker, Error *error) {
  return ftruncate(marker->fd, 0) == 0 || cannot_write(marker->names.marker, error);
}

bool marker_write(const Marker *marker, const MarkerContent *content, Error *error) {
  char text[MARKER_BYTES];
  receipt_print(&content->receipt, stpcpy(text, content->replaces ? HEADING REPLACES : HEADING));
  errno = ENOSPC;  // what a short write means
  return pwrite(marker->fd, text, strlen(text), 0) == (ssize_t)strlen(text) ||
         cannot_write(marker->names.marker, error);
}

bool marker_remove(const Marker *marker, Error *error) {
  const OutputNames *names = &marker->names;
  struct stat link;
  if (lstat(names->alias, &link) == 0 && S_ISLNK(link.st_mode)) unlink(names->alias);
  return unlink(names->marker) == 0 || errno == ENOENT ||
         FAIL(error, "cannot remove %s: %s", names->marker, strerror(errno));
}

void marker_close(Marker *marker) {
  if (marker->fd > STDERR_FILENO) close(marker->fd);
  marker->fd = -1;
  marker->locked = false;
}
