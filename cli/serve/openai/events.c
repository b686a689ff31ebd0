#include "cli/serve/openai/events.h"

#include "cli/serve/openai/answer.h"

bool events_send(Exchange *x, json_t *value, Error *error) {
  if (text_add_string(&x->reply, "data: ", error))
    return exchange_write_json(x, value, error) && text_add_string(&x->reply, "\n\n", error);
  json_decref(value);
  return false;
}

// The status has been sent, so a failure becomes the last event.
static bool advance_or_report(Exchange *x, Error *error) {
  if (x->advance(x, error)) return true;
  x->more = NULL;
  x->reply.length = 0;
  if (x->status == STATUS_CLIENT_GONE) return false;
  x->status = MHD_HTTP_INTERNAL_SERVER_ERROR;
  return events_send(x, answer_error(x->status, error->message), error);
}

bool events_begin(Exchange *x, bool (*advance)(Exchange *, Error *), Error *error) {
  x->content_type = "text/event-stream";
  x->advance = advance;
  x->more = advance_or_report;
  exchange_submit(x);
  return advance(x, error);
}
