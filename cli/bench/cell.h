// One cell of a sweep: some requests, submitted together, run again and again and timed.
#pragma once

#include "engine/engine.h"

typedef struct {
  int batch, seq_len, out_len, beam;  // an encoder alone has an out_len of 0
  // Each is 0 in a plain batch of equal rows.
  int requests;     // `batch` is then the most in flight, or 0 to leave that to the engine
  int seq_len_max;  // lengths are spread from seq_len to this
  int long_len;     // of the first input
  int shared_len;   // all inputs begin with the same ids
} Cell;

static inline int cell_rows(Cell cell) { return cell.requests ? cell.requests : cell.batch; }
int cell_length(Cell, int row);
int cell_longest(Cell);
int64_t cell_input_tokens(Cell);
// One batch of equal rows that is no more work than the cell.
Cell cell_evened(Cell);

// What all the cells of a sweep share.
typedef struct {
  const Model *model;
  Engine *engine;
  Settings search;  // a cell sets its beams and lengths
  uint64_t seed;
  int warmup, repeat;
  int threads;  // for features; 0: all
  bool profile;
  DType cache_type;  // as in EngineOptions
} Trial;

// Times are seconds for one run.
typedef struct {
  double median, mean, least, most;
  double encode_seconds, step_seconds;  // as the device counts them
  int steps;                            // the tokens of the longest output
  double engine_steps;                  // more if requests took turns, fewer with drafts
  int most_running;
  int64_t preemptions;
  int64_t tokens;  // of all outputs; for an encoder alone, of all inputs
  size_t memory;   // the device's peak, weights included
  Profile profile;
  Request *requests;  // one for each row, with the last run's results
  int request_count;
} Measurement;

// `ids` holds the rows one after another. Clear the measurement even after a failure.
bool cell_measure(const Trial *, Cell, const int32_t *ids, Measurement *, Error *);
void measurement_clear(Measurement *);

// The seconds that the work needs at the device's full rates.
double floor_of_work(Rates, double bytes, double operations);
double floor_of_cell(const Trial *, Cell, Rates);
