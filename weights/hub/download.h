// Brings one file's bytes to disk: resumed, retried, and checked before they get their name.
#pragma once

#include "weights/hub/http.h"
#include "weights/load.h"

typedef struct {
  const char *source;  // the path below the endpoint
  const char *name;    // for progress
  const char *etag;    // checked against the contents if it has the form of a hash
  int64_t size;        // -1 if unknown
  const char *destination;
} Download;

// Bytes gather in DESTINATION.incomplete, which stays for a later run if the network gives out.
// The caller holds the file's lock.
bool download_file(Http *, const Download *, const LoadOptions *, Error *);
