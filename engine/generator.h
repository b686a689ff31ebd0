// The state of a generating job, shared by admit.c, which starts requests, and generate.c, which
// steps them. The device owns the search; the host only knows who sits where, and since when.
#pragma once

#include "engine/job.h"
#include "engine/program.h"

// The host's record of a slot.
typedef struct {
  Request *request;
  Need need;
  int64_t first_step;
  int page_count;
} Seat;

typedef struct {
  Job *job;
  Search search;
  StepTables tables;
  Plan *step;
  Batch source, prompt;
  Program memory, prefill;

  Seat *seats;
  int32_t *seat_pages;  // [slot][search.page_capacity]
  int32_t *free_slots, *free_pages;
  int free_slot_count, free_page_count;
  int32_t *running;  // job->status.running slots, oldest first
  int32_t *active;   // the host's copy of tables.map.slots
  int active_count;

  int64_t queued, completed;  // steps
  uint64_t marks[MAX_MARKS];  // after each queued step
} Generator;

// Starts as many waiting requests as there are slots and pages for.
// With `aside`, their passes run beside the next step, and they join the one after it.
bool admit_requests(Generator *, bool aside, Error *);

// Raises a slot's pages to `count`, which there must be enough free pages for.
bool grant_pages(Generator *, int slot, int count, Error *);
