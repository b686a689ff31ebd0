// The two hashes by which the hub names a file's contents.
#pragma once

#include <stddef.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

// Both write lower-case hexadecimal digits and a closing NUL.
void digest_sha256(const void *data, size_t size, char hex[SHA256_DIGITS + 1]);
// The id that git gives a file: the SHA-1 of a short header and the contents.
void digest_git_blob(const void *data, size_t size, char hex[SHA1_DIGITS + 1]);
