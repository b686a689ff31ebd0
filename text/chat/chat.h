// A conversation as a model's input, by the model's chat template.
#pragma once

#include "text/tokenizer/tokenizer.h"

#include <jansson.h>

// Never changes, so any number of threads may share one.
typedef struct Chat Chat;

bool chat_has_template(const Model *);
// `choice` is NULL for the model's own templates, or the name of one of them, or a template's
// source. The tokenizer must outlive the chat. A model without a template is FAULT_USAGE.
Chat *chat_open(const Model *, const Tokenizer *, const char *choice, Error *);
void chat_close(Chat *);

typedef struct {
  const json_t *messages;   // a list of {"role", "content", ...}
  const json_t *tools;      // a list of JSON schemas, or NULL
  const json_t *arguments;  // an object of further variables for the template, or NULL
  const char *system;       // goes first unless there is a system message; or NULL
  // As transformers: the messages are not adapted to the template, and may spell control tokens.
  bool raw;
} Conversation;

// Replaces the contents of `tokens` with the prompt for the assistant's next message.
bool chat_encode(const Chat *, const Conversation *, Tokens *, Error *);
// Whether the template that a conversation with tools gets looks at them.
bool chat_reads_tools(const Chat *);
// How that template has the model write a call: "hermes", "llama3", or "" for any other way.
const char *chat_tool_style(const Chat *);
// The token that the template knows as `eos_token`, or -1.
int32_t chat_end_of_turn(const Chat *);

// Whether the source of the usual template has this text.
bool chat_mentions(const Chat *, const char *text);
