// From the bytes that a client sent to an exchange's `body` and `file`. The bytes may be changed.
#pragma once

#include "cli/serve/exchange.h"

bool body_read_json(Exchange *, Text *upload, Error *);
// A form, or JSON, on top of the URL's own arguments. A name that comes twice gives a list.
bool body_read_form(Exchange *, Text *upload, Error *);
