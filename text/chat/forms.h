// One message can be sent in several forms, and most templates understand only some. Given another,
// they drop its text, write Python's syntax for it or fail. So each template is tried on samples.
#pragma once

#include "text/chat/jinja/jinja.h"

typedef enum { NO_TEXT_EMPTY, NO_TEXT_NULL, NO_TEXT_ABSENT, NO_TEXT_FORMS } NoText;

// What a template writes out properly.
typedef struct {
  bool string, parts;           // as content: "Hi", and [{"type": "text", "text": "Hi"}]
  bool no_text[NO_TEXT_FORMS];  // as the content of a message that calls a tool
  bool object_arguments, string_arguments;  // of that call: {"a": 1}, and the same as JSON text
  bool developer;                           // OpenAI's newer name for the system's role
} Forms;

// `variables` are all that the template needs but "messages", which is replaced.
Forms forms_probe(const Jinja *, const char *source, json_t *variables);
// Changes a message, whose role is in lower case, into a form that the template understands.
bool forms_adapt(const Forms *, json_t *message, Error *);
