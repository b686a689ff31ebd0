// A conversation as a prompt, for chat and for tokenize.
#pragma once

#include "tasks/task.h"

// For a kind's `check`.
bool job_choose_template(Job *, Error *);
// A text is one message of the user.
bool task_encode_conversation(const Task *, const Input *, Tokens *, Error *);

// Asks a model that thinks aloud first not to, unless the user has said otherwise.
bool job_skip_thinking(Job *, Error *);
// After job_choose_search.
bool job_add_end_of_turn(Job *, Error *);
// The prompt that asks a chat model to translate the text.
bool job_encode_request(const Job *, Slice text, Tokens *, Error *);
