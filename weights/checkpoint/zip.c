#include "weights/checkpoint/zip.h"

#include "weights/checkpoint/bytes.h"

#include <stdlib.h>
#include <string.h>

enum {
  LOCAL_HEADER = 0x04034b50,
  DIRECTORY_ENTRY = 0x02014b50,
  ZIP64_END = 0x06064b50,
  ZIP64_LOCATOR = 0x07064b50,
  ZIP64_FIELD = 1,
  END_BYTES = 22,
  LOCATOR_BYTES = 20,
  ENTRY_BYTES = 46,
  MAX_COMMENT = 65535,
};

static Bytes seek(Bytes file, uint64_t at) {
  return (Bytes){.data = file.data, .size = file.size, .at = at};
}

// Leaves `file` at the first entry of the directory.
static bool find_directory(Bytes *file, uint64_t *count) {
  if (file->size < END_BYTES) return false;
  size_t last = file->size - END_BYTES, at = last;
  for (; memcmp(file->data + at, "PK\5\6", 4) != 0; at--)
    if (at == 0 || last - at == MAX_COMMENT) return false;
  Bytes end = seek(*file, at + 10), locator = seek(*file, at - LOCATOR_BYTES);
  *count = bytes_number(&end, 2);
  bytes_take(&end, 4);
  file->at = bytes_number(&end, 4);
  if (bytes_number(&locator, 4) != ZIP64_LOCATOR) return true;

  bytes_take(&locator, 4);
  end = seek(*file, bytes_number(&locator, 8));
  if (bytes_number(&end, 4) != ZIP64_END) return false;
  bytes_take(&end, 28);
  *count = bytes_number(&end, 8);
  bytes_take(&end, 8);
  file->at = bytes_number(&end, 8);
  return !end.overrun;
}

// The zip64 field holds, in order, just those values that did not fit in 32 bits.
static void widen(Bytes extra, uint64_t *const values[3]) {
  while (!extra.overrun) {
    uint64_t kind = bytes_number(&extra, 2), length = bytes_number(&extra, 2);
    for (int i = 0; kind == ZIP64_FIELD && i < 3; i++)
      if (*values[i] == UINT32_MAX) *values[i] = bytes_number(&extra, 8);
    if (kind == ZIP64_FIELD) return;
    bytes_take(&extra, length);
  }
}

static const char *entry_data(Bytes local, uint64_t size) {
  if (bytes_number(&local, 4) != LOCAL_HEADER) return NULL;
  bytes_take(&local, 22);
  uint64_t name_length = bytes_number(&local, 2), extra_length = bytes_number(&local, 2);
  bytes_take(&local, name_length + extra_length);
  return bytes_take(&local, size);
}

static bool read_entry(Bytes *file, ZipEntry *entry, Error *error) {
  uint64_t signature = bytes_number(file, 4);
  bytes_take(file, 4);
  uint64_t encrypted = bytes_number(file, 2) & 1, method = bytes_number(file, 2);
  bytes_take(file, 8);
  uint64_t packed_size = bytes_number(file, 4), size = bytes_number(file, 4);
  entry->name_length = bytes_number(file, 2);
  uint64_t extra_length = bytes_number(file, 2), comment_length = bytes_number(file, 2);
  bytes_take(file, 8);
  uint64_t offset = bytes_number(file, 4);
  entry->name = bytes_take(file, entry->name_length);
  Bytes extra = {.data = bytes_take(file, extra_length), .size = extra_length};
  bytes_take(file, comment_length);
  if (file->overrun || signature != DIRECTORY_ENTRY)
    return FAIL(error, "the zip directory is damaged");
  int shown = (int)entry->name_length;
  if (method || encrypted)
    return FAIL(error, "zip entry %.*s is compressed or encrypted, unlike those of torch.save",
                shown, entry->name);
  widen(extra, (uint64_t *const[]){&size, &packed_size, &offset});
  entry->size = size;
  entry->data = entry_data(seek(*file, offset), size);
  return entry->data || FAIL(error, "zip entry %.*s is damaged", shown, entry->name);
}

bool zip_list(const char *data, size_t size, ZipEntry **entries, size_t *count, Error *error) {
  Bytes file = {.data = data, .size = size};
  uint64_t listed = 0;
  *entries = NULL;
  if (!find_directory(&file, &listed) || listed > size / ENTRY_BYTES)
    return FAIL(error, "the zip directory is missing or damaged: the file may be cut off");
  *count = listed;
  *entries = calloc(listed + 1, sizeof **entries);
  if (!*entries) return FAIL_MEMORY(error);
  for (size_t i = 0; i < listed; i++)
    if (!read_entry(&file, &(*entries)[i], error)) return false;
  return true;
}
