#include "cli/lines/replica.h"

#include "base/printing.h"
#include "cli/lines/media.h"
#include "cli/lines/results.h"
#include "cli/report.h"

#include <stdlib.h>
#include <sys/param.h>

static int status(const Replica *replica, const char *name) {
  return (int)xfrun_get_number(xfrun_engine_status(replica->engine), name, 0);
}

// Once a window is handed on, the writer may free it at any moment.
static void count_down(Replica *replica, int slot) {
  OpenWindow *open = &replica->open[slot];
  if (--open->lines_running == 0) pipeline_finish(replica->pipeline, open->index);
}

// The run has this one line, so the writer has nothing to write until it is done.
static bool stream(Pipeline *pipeline, Line *line, Error *error) {
  const xfrun_value *so_far = xfrun_task_read_so_far(line->task, error);
  Text text = {0};
  FILE *out = so_far ? printing_begin(&text, error) : NULL;
  if (out) line_print_text(pipeline->work, line, so_far, out);
  bool ok = out && printing_end(out, error) &&
            output_write(&pipeline->output, text.bytes, text.length, error);
  free(text.bytes);
  return ok;
}

static void check_batch(Replica *replica) {
  if (replica->warned_of_batch || !status(replica, "batch_lowered")) return;
  const char *asked = option_value(replica->pipeline->work->options, "batch");
  if (asked)
    report_warning("--batch %s does not fit in memory; lowered to %d", asked,
                   status(replica, "batch"));
  replica->warned_of_batch = true;
}

static bool step(Replica *replica, Error *error) {
  const xfrun_event *events;
  size_t count;
  if (!xfrun_step(replica->engine, &events, &count, error)) return false;
  for (const xfrun_event *event = events; event < events + count; event++) {
    Line *line = *xfrun_task_user(event->task);
    if (replica->pipeline->work->reads_files) media_count_progress(replica->pipeline, line);
    if (!event->done && replica->pipeline->work->streams && !stream(replica->pipeline, line, error))
      return false;
    replica->pipeline->lines_done += event->done;
    if (event->done) count_down(replica, line->window_slot);
  }
  check_batch(replica);
  return true;
}

static int longest_first(const void *left, const void *right) {
  xfrun_task *a = *(xfrun_task *const *)left, *b = *(xfrun_task *const *)right;
  double lead = xfrun_task_count(b, "input_tokens") - xfrun_task_count(a, "input_tokens");
  if (lead != 0) return lead < 0 ? -1 : 1;
  return (Line *)*xfrun_task_user(a) < (Line *)*xfrun_task_user(b) ? -1 : 1;
}

static bool run_fixed_batches(Replica *replica, xfrun_task **tasks, size_t count, Error *error) {
  qsort((void *)tasks, count, sizeof(xfrun_task *), longest_first);
  for (size_t at = 0, size; at < count && !replica->pipeline->stopped; at += size) {
    size = MIN(count - at, (size_t)MAX(status(replica, "batch"), 1));
    xfrun_submit(replica->engine, tasks + at, size);
    while (status(replica, "tasks") && !replica->pipeline->stopped)
      if (!step(replica, error)) return false;
  }
  return true;
}

static bool submit_window(Replica *replica, Window *window, int64_t index, Error *error) {
  int slot = (int)(replica->windows_taken++ % replica->pipeline->replica_windows), count = 0;
  xfrun_task **tasks = (xfrun_task **)calloc((size_t)window->count, sizeof(xfrun_task *));
  if (!tasks) return FAIL_MEMORY(error);
  for (Line *line = window->lines; line < window->lines + window->count; line++) {
    line->window_slot = slot;
    if (line->task) tasks[count++] = line->task;
  }
  replica->pipeline->lines_done += window->count - count;
  // One too high for now, so that a window without tasks is handed on too.
  replica->open[slot] = (OpenWindow){index, count + 1};
  bool fixed = replica->pipeline->work->options->fixed_batches;
  if (!fixed) xfrun_submit(replica->engine, tasks, (size_t)count);
  bool ok = !fixed || run_fixed_batches(replica, tasks, (size_t)count, error);
  free((void *)tasks);
  count_down(replica, slot);
  return ok;
}

static bool work_through(Replica *replica, Error *error) {
  Pipeline *pipeline = replica->pipeline;
  bool more = true, whole_input = source_is_whole(&pipeline->input);
  while (!pipeline->stopped) {
    const xfrun_value *now = xfrun_engine_status(replica->engine);
    bool idle = xfrun_get_number(now, "tasks", 0) == 0;
    bool has_room =
        !replica->open[replica->windows_taken % pipeline->replica_windows].lines_running;
    // The next window joins the queue while that can still refill a whole batch.
    if (more && has_room &&
        xfrun_get_number(now, "waiting", 0) <= xfrun_get_number(now, "batch", 0)) {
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
  const xfrun_value *spent = xfrun_engine_status(replica->engine);
  double encoding = xfrun_get_number(spent, "encode_seconds", 0),
         stepping = xfrun_get_number(spent, "step_seconds", 0);
  report_note(
      "device %d (%s): busy %.1f%% of %.2f s (encoding %.2f s, %.0f steps %.2f s), at most %.0f in "
      "flight, %.1f MiB",
      replica->number + 1, xfrun_get_text(spent, "device"), 100 * (encoding + stepping) / seconds,
      seconds, encoding, xfrun_get_number(spent, "steps", 0), stepping,
      xfrun_get_number(spent, "most_running", 0),
      xfrun_get_number(spent, "peak_memory", 0) / (1 << 20));
  double reused = xfrun_get_number(spent, "reused_tokens", 0);
  if (reused > 0)
    report_note("%.0f of %.0f prompt tokens came from the prefix cache", reused,
                reused + xfrun_get_number(spent, "prompt_tokens", 0));
  if (option_value(replica->pipeline->work->options, "draft"))
    report_note("%.0f of %.0f drafts accepted", xfrun_get_number(spent, "accepted_drafts", 0),
                xfrun_get_number(spent, "drafts", 0));
}
