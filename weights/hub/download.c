#include "weights/hub/download.h"

#include "weights/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct {
  const Download *download;
  const LoadOptions *options;
  int file;
  int64_t size;  // of what is on disk
  bool started;  // the present reply has given bytes
  bool spoilt;   // what is on disk is not worth keeping
} Partial;

static bool disk_failed(Partial *partial, Error *error) {
  partial->spoilt = true;
  return FAIL(error, "cannot write %s: %s", partial->download->destination, strerror(errno));
}

static bool start_over(Partial *partial, Error *error) {
  partial->size = 0;
  return ftruncate(partial->file, 0) == 0 || disk_failed(partial, error);
}

static bool receive(void *context, const Reply *reply, const void *bytes, size_t count,
                    Error *error) {
  Partial *partial = context;
  const Download *download = partial->download;
  if (!partial->started && reply->first_byte != partial->size) {
    if (reply->first_byte != 0) return FAIL(error, "the hub sent the wrong part of the file");
    if (!start_over(partial, error)) return false;  // this server does not resume
  }
  partial->started = true;
  if (download->size >= 0 && (int64_t)count > download->size - partial->size) {
    partial->spoilt = true;
    return FAIL(error, "the download is longer than its stated size, %lld bytes",
                (long long)download->size);
  }
  for (size_t done = 0; done < count;) {
    ssize_t written =
        pwrite(partial->file, (const char *)bytes + done, count - done, partial->size);
    if (written < 0) return disk_failed(partial, error);
    done += written, partial->size += written;
  }
  if (partial->options->progress)
    partial->options->progress(partial->options->context, download->name, partial->size,
                               download->size < 0 ? 0 : download->size);
  return true;
}

static bool check_space(const Partial *partial, Error *error) {
  struct statvfs disk;
  if (fstatvfs(partial->file, &disk) != 0 || disk.f_blocks == 0) return true;
  double needed = (double)(partial->download->size - partial->size);
  double available = (double)disk.f_bfree * (double)disk.f_frsize;
  return needed <= available || FAIL(error,
                                     "it needs %.0f MB, and the cache's disk has space for %.0f MB "
                                     "(HF_HOME moves the cache)",
                                     needed / 1e6, available / 1e6);
}

static bool fill(Http *http, Partial *partial, Error *error) {
  const Download *download = partial->download;
  int64_t furthest = partial->size;
  for (int failures = 1; partial->size != download->size; failures++) {
    Reply reply;
    partial->started = false;
    if (http_get(http, download->source, partial->size, receive, partial, &reply, error)) {
      if (download->size < 0 || partial->size == download->size) return true;
      error_format(error, FAULT_FAILED, "the download ended at %lld bytes of its stated size, %lld",
                   (long long)partial->size, (long long)download->size);
      if (partial->size <= furthest) return false;
      reply.transient = true;
    } else if (reply.status == 416 && partial->size > 0) {  // the range starts past the end
      if (!start_over(partial, error)) return false;
      reply.transient = true;
    }
    // A connection that keeps breaking is worth following for as long as it gains ground.
    if (partial->size > furthest) furthest = partial->size, failures = 1;
    if (!http_back_off(&reply, failures)) return false;
  }
  return true;
}

// Large files are named by their SHA-256 and small ones by their git id.
static bool verify(Partial *partial, Error *error) {
  const char *etag = partial->download->etag;
  bool large = is_hash(etag, SHA256_DIGITS);
  if (!large && !is_hash(etag, SHA1_DIGITS)) return true;
  size_t mapped = partial->size + 1;  // an empty mapping is not allowed
  void *bytes = mmap(NULL, mapped, PROT_READ, MAP_SHARED, partial->file, 0);
  if (bytes == MAP_FAILED) return FAIL(error, "cannot read the download: %s", strerror(errno));
  char hash[SHA256_DIGITS + 1];
  (large ? digest_sha256 : digest_git_blob)(bytes, partial->size, hash);
  munmap(bytes, mapped);
  partial->spoilt = strcmp(hash, etag) != 0;
  return !partial->spoilt || FAIL(error, "the download is damaged: its hash is not the stated one");
}

static bool complete(Http *http, Partial *partial, Error *error) {
  int64_t size = partial->download->size;
  if (size >= 0 && partial->size > size && !start_over(partial, error)) return false;
  bool inherited = partial->size > 0;
  if (!check_space(partial, error) || !fill(http, partial, error)) return false;
  if (verify(partial, error)) return true;
  // The fault may lie in what an earlier run left.
  return inherited && start_over(partial, error) && fill(http, partial, error) &&
         verify(partial, error);
}

bool download_file(Http *http, const Download *download, const LoadOptions *options, Error *error) {
  char path[PATH_MAX + 16];
  snprintf(path, sizeof path, "%s.incomplete", download->destination);
  Partial partial = {.download = download, .options = options};
  partial.file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (partial.file < 0) return disk_failed(&partial, error);
  partial.size = lseek(partial.file, 0, SEEK_END);
  bool ok = complete(http, &partial, error) &&
            ((fsync(partial.file) == 0 && rename(path, download->destination) == 0) ||
             disk_failed(&partial, error));
  close(partial.file);
  if (!ok && (partial.spoilt || partial.size == 0)) unlink(path);
  return ok;
}
