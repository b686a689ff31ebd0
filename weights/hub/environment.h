// The settings that the hub's own client takes from environment variables and the token file.
#pragma once

#include "base/error.h"

#include <limits.h>

typedef struct {
  const char *endpoint;
  bool offline;
  long metadata_timeout, download_timeout;  // seconds
  char cache[PATH_MAX];
  char token[1024];  // empty if there is none; never to be printed
} HubEnvironment;

bool hub_environment(HubEnvironment *, Error *);

// The value of the first of these variables that is set and not empty, or NULL.
#define FIRST_VARIABLE(...) first_variable((const char *const[]){__VA_ARGS__, NULL})
const char *first_variable(const char *const *names);
