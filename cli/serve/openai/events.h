// A reply of server-sent events.
#pragma once

#include "cli/serve/exchange.h"

// Submits the exchange's tasks. `advance` waits for news and sends it, and at the end unsets the
// exchange's `more`. Until it has first returned, a failure still gets its own status.
bool events_begin(Exchange *, bool (*advance)(Exchange *, Error *), Error *);
// Takes the value over.
bool events_send(Exchange *, json_t *, Error *);
