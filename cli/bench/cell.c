#include "cli/bench/cell.h"

#include "base/machine.h"
#include "cli/bench/speech.h"
#include "cli/report.h"

#include <stdlib.h>
#include <sys/param.h>

enum { DEVICE_TIMED_RUNS = 3, MOST_IMAGES = 1024 };

typedef struct {
  const Trial *trial;
  Cell cell;
  const int32_t *ids;
  Settings settings;
  Measurement *result;
  Windows windows;  // of a speech model
  uint8_t *images;
} Runner;

// Steps of the golden ratio spread any run of rows evenly over the range.
int cell_length(Cell cell, int row) {
  if (row == 0 && cell.long_len) return cell.long_len;
  uint64_t lengths = cell.seq_len_max ? (uint64_t)(cell.seq_len_max - cell.seq_len) + 1 : 1;
  uint32_t fraction = ((uint32_t)row + 1) * 0x9e3779b9U;
  return cell.seq_len + (int)(fraction * lengths >> 32);
}

int cell_longest(Cell cell) {
  int longest = cell.seq_len_max ? cell.seq_len_max : cell.seq_len;
  return cell.long_len > longest ? cell.long_len : longest;
}

int64_t cell_input_tokens(Cell cell) {
  int64_t tokens = 0;
  for (int row = 0; row < cell_rows(cell); row++) tokens += cell_length(cell, row);
  return tokens;
}

Cell cell_evened(Cell cell) {
  int own = (int)(cell_input_tokens(cell) / cell_rows(cell)) - cell.shared_len;
  return (Cell){cell_rows(cell), own > 1 ? own : 1, cell.out_len, .beam = cell.beam};
}

static size_t image_bytes(const ImageSpec *spec) {
  return (size_t)image_patch_count(spec) * (size_t)image_patch_bytes(spec);
}

// Noise, as it would be after decoding. Each row has its own, which no cache holds.
static bool draw_images(Runner *r, Error *error) {
  const ImageSpec *spec = &r->trial->model->spec.image;
  if (!spec->patch) return true;
  size_t size = image_bytes(spec) * (size_t)MIN(cell_rows(r->cell), MOST_IMAGES);
  unsigned short state[3] = {r->trial->seed >> 32, r->trial->seed, r->trial->seed >> 16};
  r->images = malloc(size);
  for (size_t i = 0; r->images && i < size; i++) r->images[i] = (uint8_t)(nrand48(state) >> 23);
  return r->images || FAIL_MEMORY(error);
}

static Request make_request(const Runner *r, int row, const int32_t *ids) {
  const ModelSpec *spec = &r->trial->model->spec;
  return (Request){
      .kind = r->cell.out_len ? REQUEST_GENERATE : REQUEST_EMBED,
      .input = {ids, cell_length(r->cell, row)},
      .pixels = r->images ? r->images + row % MOST_IMAGES * image_bytes(&spec->image) : NULL,
      .settings = &r->settings,
      .stream = (uint64_t)row + 1,
      .pooling = spec->pooling == POOL_NONE ? POOL_MEAN : spec->pooling,
      .normalize = spec->normalize};
}

// Every row writes the cell's number of tokens.
static Settings cell_settings(const Trial *trial, Cell cell) {
  Settings settings = trial->search;
  settings.beams = cell.beam;
  settings.n_best = 1;
  settings.min_tokens = settings.max_tokens = cell.out_len;
  settings.stop_strings = (Strings){0};
  settings.seed = trial->seed;
  if (bench_hears(trial->model)) speech_adapt_settings(&trial->model->spec.speech, &settings);
  return settings;
}

static bool step_to_the_end(Engine *engine, Measurement *result, Error *error) {
  const Event *events;
  int count;
  for (EngineStatus status; (status = engine_status(engine)).requests > 0;) {
    if (status.running > result->most_running) result->most_running = status.running;
    if (!engine_step(engine, &events, &count, error)) return false;
  }
  return true;
}

// As in a list of files, the host analyses the next windows while a card encodes the last.
static bool submit_all(const Runner *r, Error *error) {
  Engine *engine = r->trial->engine;
  Request *requests = r->result->requests;
  const Backend *backend = engine_backend(engine);
  int rows = cell_rows(r->cell), group = rows;
  if (r->windows.rows && backend->run_ahead)
    group = MAX(backend->limits.pass_rows / r->trial->model->spec.encoder.max_positions, 1);
  for (int first = 0; first < rows; first += group) {
    int end = MIN(first + group, rows), count;
    const Event *events;
    if (r->windows.rows && !windows_analyse(&r->windows, first, end, requests, error)) return false;
    for (int row = first; row < end; row++) engine_submit(engine, &requests[row]);
    if (end < rows && !engine_step(engine, &events, &count, error)) return false;
  }
  return true;
}

static bool run_once(Runner *r, double *seconds, Error *error) {
  Engine *engine = r->trial->engine;
  Request *requests = r->result->requests;
  const int32_t *ids = r->ids;
  int rows = cell_rows(r->cell);
  for (int row = 0; row < rows; ids += requests[row++].input.count) {
    request_clear(&requests[row]);
    requests[row] = make_request(r, row, ids);
  }
  engine_forget_prompts(engine);
  EngineStatus before = engine_status(engine);
  double start = machine_seconds();
  if (!submit_all(r, error) || !step_to_the_end(engine, r->result, error)) return false;
  *seconds = machine_seconds() - start;
  EngineStatus after = engine_status(engine);
  r->result->engine_steps = (double)(after.steps - before.steps);
  r->result->preemptions = after.preemptions - before.preemptions;
  for (int row = 0; row < rows; row++)
    if (requests[row].failure) return FAIL(error, "row %d: %s", row + 1, requests[row].failure);
  return true;
}

static bool run_untimed(Runner *r, int count, Error *error) {
  double seconds;
  for (int i = 0; i < count; i++)
    if (!run_once(r, &seconds, error)) return false;
  return true;
}

static int compare_times(const void *a, const void *b) {
  double left = *(const double *)a, right = *(const double *)b;
  return (left > right) - (left < right);
}

static bool run_timed(Runner *r, Error *error) {
  int count = r->trial->repeat;
  double *times = calloc((size_t)count, sizeof *times), sum = 0;
  if (!times) return FAIL_MEMORY(error);
  bool ok = true;
  for (int i = 0; ok && i < count; i++) {
    ok = run_once(r, &times[i], error);
    sum += times[i];
  }
  qsort(times, (size_t)count, sizeof *times, compare_times);
  r->result->median = (times[(count - 1) / 2] + times[count / 2]) / 2;
  r->result->mean = sum / count;
  r->result->least = times[0];
  r->result->most = times[count - 1];
  free(times);
  return ok;
}

// Timing a device that runs ahead of the host puts events between its launches, so there the split
// into encoder and steps comes from runs of its own. A stream of requests is too long for that.
static bool time_runs(Runner *r, Error *error) {
  bool apart = engine_backend(r->trial->engine)->run_ahead > 0;
  int runs = r->trial->repeat;
  if (apart && runs > DEVICE_TIMED_RUNS) runs = DEVICE_TIMED_RUNS;
  if (apart && !run_timed(r, error)) return false;
  if (apart && r->cell.requests) return true;
  engine_time_device(r->trial->engine);
  if (!(apart ? run_untimed(r, runs, error) : run_timed(r, error))) return false;
  EngineStatus status = engine_status(r->trial->engine);
  r->result->encode_seconds = status.encode_seconds / runs;
  r->result->step_seconds = status.step_seconds / runs;
  if (status.batch_lowered)
    report_warning("memory holds only %d of the %d rows at a time", status.batch, r->cell.batch);
  return true;
}

static bool run_profiled(Runner *r, Error *error) {
  Backend *backend = engine_backend(r->trial->engine);
  backend->profile = &r->result->profile;
  bool ok = run_untimed(r, 1, error);
  backend->profile = NULL;
  return ok;
}

static void count_tokens(Cell cell, int opening, Measurement *result) {
  for (int row = 0; row < cell_rows(cell); row++) {
    const Request *request = &result->requests[row];
    int count = request->hypothesis_count ? request->hypotheses[0].count - opening : 0;
    if (count > result->steps) result->steps = count;
    result->tokens += cell.out_len ? count : request->input.count;
  }
  if (cell.out_len && result->tokens != (int64_t)cell_rows(cell) * cell.out_len)
    report_warning("the model's search settings did not give every row %d tokens", cell.out_len);
}

bool cell_measure(const Trial *trial, Cell cell, const int32_t *ids, Measurement *result,
                  Error *error) {
  *result = (Measurement){.requests = calloc((size_t)cell_rows(cell), sizeof(Request))};
  if (!result->requests) return FAIL_MEMORY(error);
  result->request_count = cell_rows(cell);
  Backend *backend = engine_backend(trial->engine);
  engine_reset(trial->engine, cell.batch);
  backend->peak = backend->used;
  Runner runner = {trial, cell, ids, cell_settings(trial, cell), result};
  if (cell.out_len &&
      !settings_check(&runner.settings, trial->model->spec.decoder.vocabulary, error))
    return false;
  bool ok = (!bench_hears(trial->model) ||
             windows_make(&runner.windows, trial, cell_rows(cell), error)) &&
            draw_images(&runner, error) && run_untimed(&runner, trial->warmup, error) &&
            time_runs(&runner, error) && (!trial->profile || run_profiled(&runner, error));
  result->memory = backend->peak;
  engine_reset(trial->engine, 0);
  windows_free(&runner.windows);
  free(runner.images);
  if (ok) count_tokens(cell, runner.settings.speech.opening_count, result);
  return ok;
}

void measurement_clear(Measurement *result) {
  for (int row = 0; row < result->request_count; row++) request_clear(&result->requests[row]);
  free(result->requests);
}
