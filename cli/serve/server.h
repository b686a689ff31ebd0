// What all of the server's threads share.
#pragma once

#include "cli/serve/access.h"
#include "cli/serve/served.h"

enum { MAX_ROUTES = 16, LAST_STATUS = 599 };

typedef struct {
  size_t body, audio;  // bytes of one request
  size_t all_bodies;   // of all that are being read or answered
  int connections, queue, idle_seconds;
} ServerLimits;

typedef struct {
  const Options *options;
  Access access;
  ServerLimits limits;
  Served *models;
  int model_count;
  int64_t start_time;
  char page_policy[256];

  atomic_bool draining;
  atomic_long connections, requests;  // that are open
  atomic_size_t body_bytes;
  atomic_long draws;  // numbers the random streams of requests without a seed
  atomic_long answers[MAX_ROUTES][LAST_STATUS + 1], microseconds[MAX_ROUTES];
} Server;
