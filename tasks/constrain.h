// What `json_schema`, `regex` and `choice` mean for a job and for its calls.
#pragma once

#include "tasks/task.h"

// For job_choose_search, once the layers are applied. The last layer that has one of them decides.
bool job_choose_constraint(Job *, Error *);
// Gives a call its guide, if the job has a constraint. The call has its target already.
bool call_constrain(Call *, Error *);
