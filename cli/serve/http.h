// Joins libmicrohttpd to the routes: a thread for each connection, and the checks and limits that
// every request passes.
#pragma once

#include "cli/serve/server.h"

#include <microhttpd.h>

struct MHD_Daemon *http_start(Server *, Error *);
// Takes no more requests, finishes those that are running, and closes every connection.
void http_stop(Server *, struct MHD_Daemon *);
