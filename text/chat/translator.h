// Asks a chat model for a translation.
#pragma once

#include "text/chat/chat.h"

// Fails for a language that has no name here, or for a missing one that the model's prompt needs.
bool translator_check(const Chat *, const char *from, const char *to, Error *);

// A new list of messages: in the form that Hunyuan-MT or TranslateGemma was trained on, which their
// templates give away, or else a plain request. NULL if memory ran out. `from` may be NULL.
json_t *translator_ask(const Chat *, const char *from, const char *to, Slice text);
