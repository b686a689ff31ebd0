// Files that are read or written in one piece. A path of NULL or "-" is a standard stream.
#pragma once

#include "base/text.h"

// Both fail beyond `limit` bytes. Text is unpacked and decoded as an input of lines is.
bool whole_file_read_text(const char *path, const char *encoding, size_t limit, Text *, Error *);
bool whole_file_read_bytes(const char *path, size_t limit, Text *, Error *);

// What is there stays until the new content is whole.
bool whole_file_write(const char *path, Slice content, Error *);
bool whole_file_copy(const char *from, const char *to, Error *);
