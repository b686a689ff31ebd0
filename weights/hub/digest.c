#include "weights/hub/digest.h"

#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <stdio.h>

// From version 4 on, Nettle's digests take no length.
#if NETTLE_VERSION_MAJOR >= 4
#define FINISH(function, context, bytes) function(context, bytes)
#else
#define FINISH(function, context, bytes) function(context, sizeof(bytes), bytes)
#endif

static void write_hex(char *hex, const uint8_t *bytes, size_t size) {
  base16_encode_update(hex, size, bytes);
  hex[2 * size] = 0;
}

void digest_sha256(const void *data, size_t size, char hex[SHA256_DIGITS + 1]) {
  struct sha256_ctx context;
  uint8_t bytes[SHA256_DIGEST_SIZE];
  sha256_init(&context);
  sha256_update(&context, size, data);
  FINISH(sha256_digest, &context, bytes);
  write_hex(hex, bytes, sizeof bytes);
}

void digest_git_blob(const void *data, size_t size, char hex[SHA1_DIGITS + 1]) {
  char header[32];
  size_t header_size = (size_t)snprintf(header, sizeof header, "blob %zu", size) + 1;
  struct sha1_ctx context;
  uint8_t bytes[SHA1_DIGEST_SIZE];
  sha1_init(&context);
  sha1_update(&context, header_size, (const uint8_t *)header);
  sha1_update(&context, size, data);
  FINISH(sha1_digest, &context, bytes);
  write_hex(hex, bytes, sizeof bytes);
}
