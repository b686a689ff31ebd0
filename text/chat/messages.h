// Messages as people send them, made into what a template expects.
#pragma once

#include "text/chat/chat.h"
#include "text/chat/forms.h"

// Checks the conversation, and returns a new list of its messages.
json_t *messages_prepare(const Conversation *, const Forms *, Error *);

// A JinjaMarker that gives Authors.
uint8_t messages_author(const char *variable, int depth, const json_t *owner, const char *key);
