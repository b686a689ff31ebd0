// Turns a job's search settings into the rules and tables of kernels/search.h.
#pragma once

#include "engine/job.h"
#include "kernels/search.h"

// Allocates from the job's arena, for its capacity.
Search search_tables_create(Job *);
