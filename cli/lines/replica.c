#include "cli/lines/replica.h"

#include "cli/lines/generated.h"
#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

// Once a window is handed on, the writer may free it at any moment.
static void count_down(Replica *replica, int slot) {
  OpenWindow *open = &replica->open[slot];
  if (--open->pieces_running == 0) pipeline_finish(replica->pipeline, open->index);
}

static void piece_done(void *context, Request *request) {
  Replica *replica = context;
  Line *line = ((Piece *)request->user)->line;
  if (--line->pieces_running == 0) replica->pipeline->lines_done++;
  count_down(replica, line->window_slot);
}

// The run has this one line, so the writer has nothing to write until it is done.
static void stream_piece(void *context, Request *request, const int32_t *ids, int count) {
  Pipeline *pipeline = ((Replica *)context)->pipeline;
  const Piece *piece = request->user;
  Line *line = piece->line;
  if (line->piece_count > 1) return;
  Text text = {0};
  Error error;
  bool ok = generated_so_far(pipeline->work, piece, (IdList){ids, count}, &text, &error);
  if (ok && text.length > line->streamed) {
    ok = output_write(&pipeline->output, text.bytes + line->streamed, text.length - line->streamed,
                      &error);
    line->streamed = text.length;
  }
  if (!ok) pipeline_stop(pipeline, &error);
  free(text.bytes);
}

static JobStatus total_spent(const Replica *replica) {
  JobStatus total = replica->spent;
  if (!replica->job) return total;
  JobStatus status = job_status(replica->job);
  total.steps += status.steps;
  total.encode_seconds += status.encode_seconds;
  total.step_seconds += status.step_seconds;
  return total;
}

void replica_close(Replica *replica) {
  replica->spent = total_spent(replica);
  if (replica->job) job_destroy(replica->job);
  replica->job = NULL;
}

static bool use_variant(Replica *replica, const Variant *variant, Error *error) {
  if (variant == replica->variant) return true;
  if (replica->job && !job_finish(replica->job, error)) return false;
  replica_close(replica);
  const Work *work = replica->pipeline->work;
  JobSettings settings = variant->job;
  settings.context = replica;
  settings.done = piece_done;
  if (work->streams && work->writes_text && settings.search.beams == 1)
    settings.progress = stream_piece;
  replica->variant = variant;
  replica->job = job_create(replica->engine, &settings, error);
  if (replica->job && work->options->verbose) job_time_device(replica->job);
  return replica->job != NULL;
}

bool replica_open(Replica *replica, Pipeline *pipeline, Engine *engine, int number, Error *error) {
  *replica = (Replica){.pipeline = pipeline, .engine = engine, .number = number};
  return use_variant(replica, work_variant(pipeline->work, &pipeline->work->direction), error);
}

static bool submit_window(Replica *replica, Window *window, int64_t index, Error *error) {
  int slot = (int)(replica->windows_taken++ % REPLICA_WINDOWS);
  // The count is one too high until all are submitted, since some may be done at once.
  replica->open[slot] = (OpenWindow){index, window->piece_count + 1};
  for (Line *line = window->lines; line < window->lines + window->count; line++) {
    line->window_slot = slot;
    line->pieces_running = line->piece_count;
    if (!line->piece_count) replica->pipeline->lines_done++;
  }
  for (int i = 0; i < window->piece_count; i++) {
    Piece *piece = window->order[i];
    if (!use_variant(replica, piece->line->variant, error)) return false;
    job_submit(replica->job, &piece->request);
  }
  count_down(replica, slot);
  return true;
}

static bool step(Replica *replica, Error *error) {
  if (!job_step(replica->job, error)) return false;
  JobStatus status = job_status(replica->job);
  replica->spent.batch = MAX(replica->spent.batch, status.running);
  int asked = replica->pipeline->work->options->batch;
  if (status.batch_lowered && asked && !replica->warned_of_batch) {
    report_warning("--batch %d does not fit in memory; lowered to %d", asked, status.batch);
    replica->warned_of_batch = true;
  }
  return true;
}

static bool work_through(Replica *replica, Error *error) {
  Pipeline *pipeline = replica->pipeline;
  bool more = true, whole_input = source_is_whole(&pipeline->input);
  while (!pipeline->stopped) {
    JobStatus status = job_status(replica->job);
    bool idle = status.waiting + status.running == 0;
    bool has_room = !replica->open[replica->windows_taken % REPLICA_WINDOWS].pieces_running;
    // The next window joins the queue while that can still refill a whole batch.
    if (more && has_room && status.waiting <= status.batch) {
      int64_t index = replica->windows_taken * pipeline->replica_count + replica->number;
      Window *window;
      ReadResult result = pipeline_take(pipeline, index, idle || whole_input, &window);
      more = result != READ_END;
      if (result == READ_SOME && !submit_window(replica, window, index, error)) return false;
      if (result == READ_SOME) continue;
    }
    if (idle) break;
    if (!step(replica, error)) return false;
  }
  return true;
}

void *replica_run(void *context) {
  Replica *replica = context;
  Error error;
  if (!work_through(replica, &error)) pipeline_stop(replica->pipeline, &error);
  return NULL;
}

void replica_report(const Replica *replica, double seconds) {
  const Backend *backend = engine_backend(replica->engine);
  JobStatus spent = total_spent(replica);
  report_note("device %d (%s): busy %.1f%% of %.2f s (encoding %.2f s, %" PRId64
              " steps %.2f s), at most %d in flight, %.1f MiB",
              replica->number + 1, backend->name,
              100 * (spent.encode_seconds + spent.step_seconds) / seconds, seconds,
              spent.encode_seconds, spent.steps, spent.step_seconds, spent.batch,
              (double)backend->peak / (1 << 20));
}
