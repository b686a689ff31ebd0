#include "media/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

bool media_open(MediaFile *file, MediaSource source, Error *error) {
  *file = (MediaFile){-1, source.bytes, (int64_t)source.bytes.size};
  if (!source.path) return true;
  file->descriptor = strcmp(source.path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                   : open(source.path, O_RDONLY | O_CLOEXEC);
  struct stat status;
  if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
    return FAIL(error, "%s", strerror(errno));
  file->size = S_ISREG(status.st_mode) ? status.st_size : -1;
  if (S_ISDIR(status.st_mode)) return FAIL(error, "this is a folder, not a file");
  // A terminal would be waited for, and a device such as /dev/zero never ends.
  return !S_ISCHR(status.st_mode) || FAIL(error, "this is a terminal or a device, not a file");
}

void media_close(MediaFile *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  file->descriptor = -1;
}

int64_t media_read(const MediaFile *file, int64_t offset, void *to, int64_t size, Error *error) {
  if (file->descriptor < 0) {
    size = MAX(MIN(size, file->size - offset), 0);
    if (size) memcpy(to, file->bytes.data + offset, (size_t)size);
    return size;
  }
  int64_t done = 0;
  while (done < size) {
    char *at = (char *)to + done;
    ssize_t count = file->size < 0
                        ? read(file->descriptor, at, (size_t)(size - done))
                        : pread(file->descriptor, at, (size_t)(size - done), offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return (void)FAIL(error, "%s", strerror(errno)), -1;
    done += MAX(count, 0);
  }
  return done;
}

// /tmp is often held in memory, which these files are there to spare.
static const char *temporary_folder(void) {
  const char *chosen = getenv("TMPDIR");
  return chosen && *chosen ? chosen : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

static bool refuse_temporary(Error *error) {
  const char *cause = strerror(errno);
  return FAIL(error, "cannot write a temporary file in %s (TMPDIR): %s", temporary_folder(), cause);
}

bool media_create(MediaFile *file, Error *error) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/xfrun-XXXXXX", temporary_folder());
  *file = (MediaFile){.descriptor = mkostemp(path, O_CLOEXEC)};
  return (file->descriptor >= 0 && unlink(path) == 0) || refuse_temporary(error);
}

bool media_append(MediaFile *file, const void *bytes, size_t size, Error *error) {
  for (size_t done = 0; done < size;) {
    ssize_t count = write(file->descriptor, (const char *)bytes + done, size - done);
    if (count < 0 && errno != EINTR) return refuse_temporary(error);
    done += (size_t)MAX(count, 0);
  }
  file->size += (int64_t)size;
  return true;
}

bool media_spool(MediaFile *file, Bytes taken, Error *error) {
  MediaFile copy;
  char block[1 << 16];
  bool ok = media_create(&copy, error) && media_append(&copy, taken.data, taken.size, error);
  for (int64_t count = 1; ok && count > 0;) {
    count = media_read(file, 0, block, sizeof block, error);
    ok = count >= 0 && media_append(&copy, block, (size_t)count, error);
  }
  media_close(file);
  *file = copy;
  return ok;
}
