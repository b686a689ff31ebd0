// Who may use the server: where it listens, its keys, and the web pages that may call it.
#pragma once

#include "cli/options.h"

#include <nettle/sha2.h>

typedef struct {
  int socket;
  char url[96];
  uint8_t (*keys)[SHA256_DIGEST_SIZE];  // digests, so that comparing them tells nothing of a length
  int key_count;
  const TextList *origins;
} Access;

// Reads the keys and takes the address, so that a mistake shows before any model is loaded.
bool access_open(Access *, const Options *, Error *);
bool access_listen(const Access *, Error *);
void access_close(Access *);

// Each takes NULL for what a request does not have.
// `tenant` gets the place of the key among them.
bool access_takes_key(const Access *, const char *key, uint16_t *tenant);
bool access_takes_host(const Access *, const char *host);
bool access_lists_origin(const Access *, const char *origin);
bool access_takes_origin(const Access *, const char *origin, const char *host);
