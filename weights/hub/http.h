// Requests to the hub through libcurl: redirects, the token, proxies, certificates and back-off.
// Messages never quote a URL or a reply, since either can hold a secret.
#pragma once

#include "weights/hub/environment.h"

#include <stddef.h>
#include <stdint.h>

typedef struct Http Http;

typedef struct {
  long status;                                 // 0 if the transfer broke off
  bool transient;                              // a later try may do better
  bool unreachable;                            // no connection was made
  int64_t size;                                // of the whole file; -1 if not stated
  int64_t first_byte;                          // of the file, in this reply's body
  int64_t retry_after;                         // seconds; -1 if not stated
  char commit[80], etag[160], error_code[32];  // as sent, so not to be trusted
} Reply;

// Takes the next bytes of a successful reply's body. False stops the transfer.
typedef bool Receiver(void *context, const Reply *, const void *bytes, size_t count, Error *);

// The environment must outlive it.
Http *http_create(const HubEnvironment *, Error *);
void http_destroy(Http *);

// Each makes one try at `path` below the endpoint, and is false unless that ends in success.
bool http_head(Http *, const char *path, Reply *, Error *);
bool http_get(Http *, const char *path, int64_t first_byte, Receiver *, void *context, Reply *,
              Error *);

// After the `failures`-th failure in a row: waits and is true, if it is worth trying again.
bool http_back_off(const Reply *, int failures);
