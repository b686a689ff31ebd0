// translate, generate, chat, score, embed, classify and tokenize: one run of the pipeline, from
// opening its files to the closing line. They differ only in their Work and in what results.c
// prints.
#include "base/machine.h"
#include "cli/commands.h"
#include "cli/files/paths.h"
#include "cli/lines/fields.h"
#include "cli/lines/fingerprint.h"
#include "cli/lines/media.h"
#include "cli/lines/mistakes.h"
#include "cli/lines/replica.h"
#include "cli/model_files.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

// A card needs thousands of requests in flight and gets through a window in under a second. The CPU
// runs dozens, and a window is what a reader waits for and what an interrupted run loses.
enum { CARD_WINDOW = 16384, CPU_WINDOW = 128, SMALLEST_WINDOW = 32, LARGEST_WINDOW = 1 << 18 };
enum { TOKENIZE_WINDOW = 2048, TOKEN_VECTORS_WINDOW = 1024, MOST_TEXT_THREADS = 8 };
enum { LINES_BEHIND_A_SLOW_ONE = 49152 };

typedef struct {
  const Options *options;
  Setup setup;
  Work work;
  Pipeline pipeline;
  Replica replicas[MAX_REPLICAS];
} Run;

static bool check_not_read(const Run *run, const struct stat *file, const char *name, bool ours,
                           Error *error) {
  if (source_is_file(&run->pipeline.input, file) || source_is_file(&run->pipeline.target, file))
    return FAIL_USAGE(error, "%s is the same file as the input, which is never overwritten", name);
  return model_files_spare(run->options, name, file, ours, error);
}

static bool check_overwriting(const Run *run, Error *error) {
  const char *output = run->options->output;
  struct stat file, messages;
  if (path_is_standard(output))
    return fstat(STDOUT_FILENO, &file) != 0 ||
           check_not_read(run, &file, "standard output", true, error);
  OutputNames names;
  if (!output_names(&names, output, error)) return false;
  for (int i = 0; i < 2; i++) {
    const char *name = i ? names.replacement : names.marker;
    if (stat(name, &file) == 0 && !check_not_read(run, &file, name, true, error)) return false;
  }
  if (stat(output, &file) != 0) return true;
  bool is_file = output_is_file(output);
  if (is_file && fstat(STDERR_FILENO, &messages) == 0 && is_same_file(&messages, &file))
    return FAIL_USAGE(error, "%s is the same file as standard error", output);
  Receipt receipt;
  bool ours = !is_file || access(names.marker, F_OK) == 0 || receipt_find(&receipt, names.file);
  return check_not_read(run, &file, output, ours, error);
}

static bool open_inputs(Run *run, Error *error) {
  const Options *options = run->options;
  Source *input = &run->pipeline.input, *target = &run->pipeline.target;
  bool reads_standard = !options->argument_count && path_is_standard(options->input);
  if (reads_standard && option_is(options->target, "-"))
    return FAIL_USAGE(error, "the input and --target or --pair cannot both be standard input");
  *input = source_of_arguments(options->arguments, options->argument_count);
  if ((!options->argument_count && !source_open(input, options->input, options->encoding, error)) ||
      (options->target && !source_open(target, options->target, options->encoding, error)))
    return false;
  if (options->shard.count && !source_is_whole(input))
    return FAIL_USAGE(error,
                      "--shard has to count the lines first: give a file with -i, not a pipe");
  if (options->resume && !(source_is_whole(input) && source_is_whole(target)))
    return FAIL_USAGE(error,
                      "--resume has to check the input first: give a file with -i, not a pipe");
  if (options->resume && !output_is_file(options->output))
    return FAIL_USAGE(error, "--resume needs an output file: give one with -o");
  if (run->work.output_format == FORMAT_NPY && !output_is_file(options->output))
    return FAIL_USAGE(error, "an .npy array must go to a regular file");
  return check_overwriting(run, error);
}

// Lines before the K-th of N parts. The parts differ by one line at most.
static int64_t shard_start(int64_t total, int64_t part, int64_t parts) {
  return total / parts * part + total % parts * part / parts;
}

// Reading a file through takes under a hundredth of the time of running it, but is still left out
// where nothing needs the count.
static bool survey_inputs(Run *run, Error *error) {
  const Options *options = run->options;
  Pipeline *pipeline = &run->pipeline;
  Source *input = &pipeline->input, *target = &pipeline->target;
  bool needed = output_is_file(options->output) || options->shard.count || options->target ||
                (!options->quiet && isatty(STDERR_FILENO));
  if (!needed || !source_is_whole(input)) return true;
  if (!source_survey(input, run->work.reads_files ? media_survey_line : NULL, &run->work, error))
    return false;
  if (options->target && source_is_whole(target)) {
    if (!source_survey(target, NULL, NULL, error)) return false;
    if (target->total != input->total)
      return FAIL(error, "%s has %" PRId64 " lines, but the input has %" PRId64,
                  bytes_name(target->bytes), target->total, input->total);
  }
  Shard shard = options->shard;
  if (shard.count)
    pipeline->first_line = shard_start(input->total, shard.index - 1, shard.count) + 1;
  // The reader checks the length of a piped target when it meets the input's end.
  if (shard.count || source_is_whole(target))
    pipeline->last_line =
        shard.count ? shard_start(input->total, shard.index, shard.count) : input->total;
  return true;
}

static bool open_replicas(Run *run, Error *error) {
  if (run->options->command == COMMAND_TOKENIZE) return true;
  if (!setup_engines(&run->setup, error)) return false;
  run->pipeline.replica_count = run->setup.replica_count;
  for (int i = 0; i < run->setup.replica_count; i++)
    run->replicas[i] = (Replica){&run->pipeline, run->setup.engines[i], .number = i};
  return true;
}

static void size_windows(Run *run) {
  const Options *options = run->options;
  Pipeline *pipeline = &run->pipeline;
  bool on_cpu = false;
  for (int i = 0; i < pipeline->replica_count; i++)
    on_cpu |= run->setup.devices[i].device == DEVICE_CPU;
  int64_t lines = on_cpu ? CPU_WINDOW : CARD_WINDOW,
          batch = (int64_t)option_number(options, "batch");
  if (option_is(option_value(options, "pooling"), "none")) lines = MIN(lines, TOKEN_VECTORS_WINDOW);
  if (batch) lines = on_cpu ? MAX(4 * batch, SMALLEST_WINDOW) : MAX(2 * batch, lines);
  pipeline->window_lines =
      pipeline->replica_count ? (int)MIN(lines, LARGEST_WINDOW) : TOKENIZE_WINDOW;
  int behind = run->work.searches ? LINES_BEHIND_A_SLOW_ONE / pipeline->window_lines : 0;
  pipeline->replica_windows = MAX(FEWEST_REPLICA_WINDOWS, MIN(behind, MOST_REPLICA_WINDOWS));
  // The CPU engine wants every core, and one thread tokenizes far faster than it computes.
  pipeline->text_threads = on_cpu ? 1 : MAX(1, MIN(machine_threads() / 2, MOST_TEXT_THREADS));
  if (run->work.reads_files) media_size_windows(pipeline, on_cpu);
}

static bool open_output(Run *run, Error *error) {
  Pipeline *pipeline = &run->pipeline;
  const Work *work = &run->work;
  char precision[32] = "";
  const xfrun_value *status =
      run->setup.engines[0] ? xfrun_engine_status(run->setup.engines[0]) : NULL;
  if (status)
    snprintf(precision, sizeof precision, "%s %s", xfrun_get_text(status, "dtype"),
             xfrun_get_text(status, "quantize"));
  Text fingerprint = {0};
  uint32_t model;
  bool ok = !output_is_file(run->options->output) ||
            (xfrun_model_checksum(run->setup.held, &model, error) &&
             fingerprint_run(work, &pipeline->input, &pipeline->target, model, precision,
                             &fingerprint, error));
  Order order = {
      .name = run->options->output,
      .fingerprint = fingerprint.bytes,
      .repeatable = source_is_whole(&pipeline->input) && source_is_whole(&pipeline->target),
      .resume = run->options->resume,
      .skipped = pipeline->first_line - 1,
      .lines = pipeline->last_line - (pipeline->first_line - 1)};
  size_t row = work->output_format == FORMAT_NPY ? (size_t)work->vector_width * sizeof(float) : 0;
  pipeline->output = output_describe(work->gzip_output, row);
  ok = ok && destination_open(&pipeline->destination, &pipeline->output, &order, error);
  free(fingerprint.bytes);
  pipeline->first_line += pipeline->destination.lines_kept;
  return ok;
}

static void start_thread(Pipeline *pipeline, pthread_t *threads, int *count, void *(*body)(void *),
                         void *context) {
  int failure = pthread_create(&threads[*count], NULL, body, context);
  *count += !failure;
  if (!failure) return;
  Error error;
  error_format(&error, FAULT_FAILED, "cannot start a thread: %s", strerror(failure));
  pipeline_stop(pipeline, &error);
}

static bool run_threads(Run *run, Error *error) {
  Pipeline *pipeline = &run->pipeline;
  pthread_t threads[MAX_REPLICAS + 1];
  int count = 0;
  size_windows(run);
  pipeline->start_time = machine_seconds();
  start_thread(pipeline, threads, &count, reader_run, pipeline);
  start_thread(pipeline, threads, &count, writer_run, pipeline);
  for (int i = 1; i < pipeline->replica_count; i++)
    start_thread(pipeline, threads, &count, replica_run, &run->replicas[i]);
  if (pipeline->replica_count) replica_run(&run->replicas[0]);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  *error = pipeline->stopped ? pipeline->error : pipeline->input_error;
  return !error->fault;
}

static void report_run(const Run *run, double seconds) {
  const Pipeline *pipeline = &run->pipeline;
  char device[256];
  if (pipeline->replica_count) setup_describe(&run->setup, device, sizeof device);
  for (int i = 0; run->options->verbose && i < pipeline->replica_count; i++)
    replica_report(&run->replicas[i], seconds);
  fields_report_ignored(&run->work);
  tally_report(&pipeline->tally, &run->work, seconds, pipeline->replica_count ? device : NULL);
}

static bool run_lines(Run *run, Error *error) {
  Pipeline *pipeline = &run->pipeline;
  Destination *to = &pipeline->destination;
  if (to->was_finished) report_note("%s is already finished", to->name);
  if (to->lines_kept) report_note("resuming %s after %" PRId64 " lines", to->name, to->lines_kept);
  if (to->first_failed)
    report_warning("some of its lines had failed, the first being line %" PRId64, to->first_failed);
  if (to->was_finished) return true;
  if (!run_threads(run, error)) return false;
  double seconds = machine_seconds() - pipeline->start_time;
  if (pipeline->input.bytes) to->piped_bytes = bytes_piped(pipeline->input.bytes);
  if (!destination_finish(to, pipeline->tally.answered > 0, error)) return false;
  report_run(run, seconds);
  return true;
}

static void end_run(Run *run) {
  if (TEARS_DOWN) {
    // An engine may still hold tasks of a stopped run, and goes before them.
    setup_close_engines(&run->setup);
    pipeline_free(&run->pipeline);
    work_end(&run->work);
  }
  destination_close(&run->pipeline.destination);
  output_close(&run->pipeline.output);
  source_close(&run->pipeline.input);
  source_close(&run->pipeline.target);
  setup_end(&run->setup);
}

ExitStatus command_lines(const Options *options) {
  // A closed pipe then shows as a failed write, and ends the run without a word.
  signal(SIGPIPE, SIG_IGN);
  Run run = {.options = options};
  Error error = {0};
  pipeline_init(&run.pipeline, &run.work);
  bool ok = work_begin(&run.work, options, &error) && mistakes_check_names(options, &error) &&
            open_inputs(&run, &error) && setup_begin(&run.setup, options, &error) &&
            setup_load(&run.setup, &error) && work_set_model(&run.work, run.setup.held, &error) &&
            (run.work.reads_files || mistakes_check_arguments(options, &error)) &&
            survey_inputs(&run, &error) && open_replicas(&run, &error) &&
            open_output(&run, &error) && run_lines(&run, &error);
  ExitStatus status = run.pipeline.destination.first_failed ? EXIT_SOME_LINES_FAILED : EXIT_DONE;
  if (!ok && !run.pipeline.output.reader_gone) status = report_error(&error);
  end_run(&run);
  return status;
}
