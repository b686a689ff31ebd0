// How a job's settings apply to a model of CTC.
#pragma once

#include "tasks/job.h"

typedef struct {
  int width;  // of the search
  bool rescores;
  double ctc_weight, reverse_weight;
  int chunk, left_chunks;  // as in Frames
} CtcWishes;

bool ctc_check_job(Job *, Error *);
CtcWishes ctc_read_wishes(const Job *);
// For a model of another kind.
bool ctc_refuse_wishes(const Job *, Error *);
