// What a request for a completion asks, in OpenAI's terms. It knows nothing of HTTP, so a batch
// file's lines are read by it too.
#pragma once

#include "base/error.h"
#include "include/xfrun.h"

#include <jansson.h>

typedef struct {
  const json_t *body;  // borrowed, as is all that lies in it
  bool chats;
  bool streams, reports_usage, echoes;
  bool only_echoes;  // it asks for no new token
  int choices;
  bool repeats;  // the search is greedy, so all choices are the same
  int top;       // log-probabilities to list for each token; -1: not even its own

  const json_t *tools;   // NULL unless the model may call one
  const json_t *chosen;  // the one function that it must call, or NULL
  bool must_call, may_call_several;
  bool only_calls_are_constrained;  // a tool is strict, and the answer may be any text

  const char *model;  // these three are the caller's to fill in
  const char *tool_style;
  double number;  // of the task, and in the answer's id
  json_int_t created;
} Ask;

bool ask_read(Ask *, const json_t *body, bool chats, Error *);
bool ask_has_format(const Ask *);  // other than plain text
// What it adds to a job's settings.
xfrun_settings *ask_settings(const Ask *, Error *);
// For a failure of those settings: names the field that a schema was made from. Is false.
bool ask_blame(const Ask *, Error *);
xfrun_task *ask_chat_task(const Ask *, const xfrun_job *, Error *);

// Whether its text can be passed on as it comes. Otherwise a stream gets it in one piece.
static inline bool ask_trickles(const Ask *ask) {
  return ask->streams && ask->choices == 1 && !ask->echoes;
}
