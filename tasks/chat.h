// A conversation as a prompt, for chat and for tokenize.
#pragma once

#include "tasks/task.h"

// For a kind's `check`.
bool job_choose_template(Job *, Error *);
// A text is one message of the user.
bool task_encode_conversation(const Task *, const Input *, Tokens *, Error *);
