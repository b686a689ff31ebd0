#include "weights/checkpoint/zip.h"

#include "weights/checkpoint/cursor.h"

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

static Cursor seek(Cursor file, uint64_t at) {
  return (Cursor){.data = file.data, .size = file.size, .at = at};
}

// Leaves `file` at the first entry of the directory.
static bool find_directory(Cursor *file, uint64_t *count) {
  if (file->size < END_BYTES) return false;
  size_t last = file->size - END_BYTES, at = last;
  for (; memcmp(file->data + at, "PK\5\6", 4) != 0; at--)
    if (at == 0 || last - at == MAX_COMMENT) return false;
  Cursor end = seek(*file, at + 10), locator = seek(*file, at - LOCATOR_BYTES);
  *count = cursor_number(&end, 2);
  cursor_take(&end, 4);
  file->at = cursor_number(&end, 4);
  if (cursor_number(&locator, 4) != ZIP64_LOCATOR) return true;

  cursor_take(&locator, 4);
  end = seek(*file, cursor_number(&locator, 8));
  if (cursor_number(&end, 4) != ZIP64_END) return false;
  cursor_take(&end, 28);
  *count = cursor_number(&end, 8);
  cursor_take(&end, 8);
  file->at = cursor_number(&end, 8);
  return !end.overrun;
}

// The zip64 field holds, in order, just those values that did not fit in 32 bits.
static void widen(Cursor extra, uint64_t *const values[3]) {
  while (!extra.overrun) {
    uint64_t kind = cursor_number(&extra, 2), length = cursor_number(&extra, 2);
    for (int i = 0; kind == ZIP64_FIELD && i < 3; i++)
      if (*values[i] == UINT32_MAX) *values[i] = cursor_number(&extra, 8);
    if (kind == ZIP64_FIELD) return;
    cursor_take(&extra, length);
  }
}

static const char *entry_data(Cursor local, uint64_t size) {
  if (cursor_number(&local, 4) != LOCAL_HEADER) return NULL;
  cursor_take(&local, 22);
  uint64_t name_length = cursor_number(&local, 2), extra_length = cursor_number(&local, 2);
  cursor_take(&local, name_length + extra_length);
  return cursor_take(&local, size);
}

static bool read_entry(Cursor *file, ZipEntry *entry, Error *error) {
  uint64_t signature = cursor_number(file, 4);
  cursor_take(file, 4);
  uint64_t encrypted = cursor_number(file, 2) & 1, method = cursor_number(file, 2);
  cursor_take(file, 8);
  uint64_t packed_size = cursor_number(file, 4), size = cursor_number(file, 4);
  entry->name_length = cursor_number(file, 2);
  uint64_t extra_length = cursor_number(file, 2), comment_length = cursor_number(file, 2);
  cursor_take(file, 8);
  uint64_t offset = cursor_number(file, 4);
  entry->name = cursor_take(file, entry->name_length);
  Cursor extra = {.data = cursor_take(file, extra_length), .size = extra_length};
  cursor_take(file, comment_length);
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
  Cursor file = {.data = data, .size = size};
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
