#include "cli/files/receipt.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <zlib.h>

#define ATTRIBUTE "user.xfrun"
#define FAILED_LINE "first failed line: "
#define SEAL_LINE "\nstart, size and checksum: "

bool seal_make(Seal *seal, int file, int64_t start, int64_t size) {
  unsigned char block[1 << 16];
  uLong sum = 0;
  for (int64_t done = 0; done < size;) {
    ssize_t step = pread(file, block, MIN(sizeof block, (size_t)(size - done)), start + done);
    if (step <= 0) return false;
    sum = crc32_z(sum, block, (size_t)step);
    done += step;
  }
  *seal = (Seal){start, size, (uint32_t)sum};
  return true;
}

bool seal_holds(const Seal *seal, int file) {
  Seal now;
  return seal_make(&now, file, seal->start, seal->size) && now.sum == seal->sum;
}

void receipt_print(const Receipt *receipt, char text[RECEIPT_BYTES]) {
  snprintf(text, RECEIPT_BYTES,
           "%s" FAILED_LINE "%19" PRId64 SEAL_LINE "%19" PRId64 " %19" PRId64 " %10" PRIu32 "\n",
           receipt->fingerprint, receipt->first_failed, receipt->seal.start, receipt->seal.size,
           receipt->seal.sum);
}

bool receipt_parse(Receipt *receipt, const char *text) {
  const char *notes = strstr(text, FAILED_LINE);
  if (!notes || notes - text >= FINGERPRINT_BYTES) return false;
  *receipt = (Receipt){0};
  memcpy(receipt->fingerprint, text, (size_t)(notes - text));
  char *at;
  receipt->first_failed = strtoll(notes + strlen(FAILED_LINE), &at, 10);
  if (strncmp(at, SEAL_LINE, strlen(SEAL_LINE)) != 0) return false;
  Seal *seal = &receipt->seal;
  seal->start = strtoll(at + strlen(SEAL_LINE), &at, 10);
  seal->size = strtoll(at, &at, 10);
  seal->sum = (uint32_t)strtoul(at, &at, 10);
  return *at == '\n' && seal->start >= 0 && seal->size >= 0 &&
         seal->start <= INT64_MAX - seal->size;
}

bool receipt_compare(const Receipt *receipt, const Receipt *stored, Error *error) {
  const char *own = receipt->fingerprint, *other = stored->fingerprint;
  if (!strcmp(own, other)) return true;
  size_t line = 0;
  for (size_t i = 0; own[i] == other[i]; i++)
    if (own[i] == '\n') line = i + 1;
  const char *what = own[line] ? own + line : other + line;
  what += strcspn(what, " ");
  what += *what == ' ';
  return FAIL(error, "%.*s has changed", (int)strcspn(what, "\n"), what);
}

static bool name_hidden_file(const char *path, char hidden[PATH_MAX]) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  return snprintf(hidden, PATH_MAX, "%.*s.%s.xfrun", (int)(name - path), path, name) < PATH_MAX;
}

void receipt_attach(const Receipt *receipt, int file, const char *path) {
  char text[RECEIPT_BYTES], hidden[PATH_MAX];
  receipt_print(receipt, text);
  if (fsetxattr(file, ATTRIBUTE, text, strlen(text), 0) == 0 || !name_hidden_file(path, hidden))
    return;
  int beside = open(hidden, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (beside < 0) return;
  (void)!write(beside, text, strlen(text));
  close(beside);
}

bool receipt_find(Receipt *receipt, const char *path) {
  char text[RECEIPT_BYTES] = "", hidden[PATH_MAX];
  if (getxattr(path, ATTRIBUTE, text, sizeof text - 1) < 0 && name_hidden_file(path, hidden)) {
    int beside = open(hidden, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (beside < 0) return false;
    (void)!read(beside, text, sizeof text - 1);
    close(beside);
  }
  return receipt_parse(receipt, text);
}
