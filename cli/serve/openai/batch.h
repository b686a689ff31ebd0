// The lines of OpenAI's batch files, for `chat --input-format openai`.
#pragma once

#include "base/text.h"
#include "include/xfrun.h"

#include <jansson.h>
#include <stdio.h>

typedef struct {
  int64_t number;  // from 1
  json_t *record;  // NULL for a line that is blank, or no JSON
  xfrun_task *task;
  const char *tool_style;  // of its job
} BatchLine;

// Fills in the record, which the caller frees even if this fails, and the task.
bool batch_read(BatchLine *, Slice text, const xfrun_job *, Error *);
// `failure` is NULL if the task has a result. Otherwise it may have none, and be NULL itself.
bool batch_print(const BatchLine *, xfrun_model *, const char *model_name, const char *failure,
                 FILE *);
