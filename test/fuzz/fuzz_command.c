// libFuzzer target: a command line, and the file that it reads, up to where an engine would start.
// An input's first line holds the words, and the rest is the file: lines of text, ids or JSON, a
// baseline of bench's, or an output to resume. No path among the words is opened; -m picks a
// fixture by name. It runs from the repository's root.
#include "cli/bench/decoding.h"
#include "cli/bench/report.h"
#include "cli/commands.h"
#include "cli/files/output.h"
#include "cli/files/source.h"
#include "cli/lines/record.h"
#include "cli/setup.h"
#include "test/fuzz/input_file.h"

#include <stdio.h>
#include <string.h>

enum { MAX_WORDS = 256, MAX_LINES = 16 };

static xfrun_model *fixture(const char *name) {
  static const char *const NAMES[] = {"t5", "marian", "gpt2", "bert", "bert-token", "llama"};
  static xfrun_model *models[sizeof NAMES / sizeof *NAMES];
  size_t i = sizeof NAMES / sizeof *NAMES - 1;
  while (i > 0 && !option_is(name, NAMES[i])) i--;
  char path[64];
  snprintf(path, sizeof path, "test/fixtures/%s", NAMES[i]);
  if (!models[i] && !(models[i] = xfrun_model_open(path, NULL, &(Error){0}))) abort();
  return models[i];
}

static void read_lines(const Work *work, const char *path) {
  Error error;
  Source source;
  SourceLine given;
  Window *window = calloc(1, sizeof *window);
  bool ok = source_open(&source, path, work->options->encoding, &error) &&
            source_survey(&source, NULL, NULL, &error);
  while (ok && source.count < MAX_LINES && source_next(&source, &given, 0, &error) == READ_SOME) {
    Line *line = window ? window_add(window, &error) : NULL;
    if (!line || !line_text_set(&line->text, given.text, given.length, &error) ||
        !line_text_set(&line->target_text, given.text, given.length, &error))
      abort();
    if ((record_make_task(work, line) == FAULT_NONE) == line->failed) abort();
  }
  window_free(window);
  source_close(&source);
}

static void try_lines(const Options *options, const InputFile *file) {
  Error error = {0};
  Work work;
  if (work_begin(&work, options, &error) && work_set_model(&work, fixture(options->model), &error))
    read_lines(&work, file->path);
  if (options->resume)
    output_count(&(Output){.name = "", .fd = file->fd, .gzip = work.gzip_output}, &(WholeLines){0},
                 &error);
  work_end(&work);
}

static void try_bench(Options *options, const InputFile *file) {
  Error error;
  Results results;
  if (options->argument_count) decoding_parse(options, &(Decoding){0}, &error);
  for (int i = 0; i < options->baselines.count; i++) options->baselines.values[i] = file->path;
  results_begin(&results, options, &error);
  results_free(&results);
}

static void try_command(CommandId command, int count, char **words, const InputFile *file) {
  Error error;
  Options options;
  Setup setup;
  for (int i = 0; i < count; i++)
    if (!strncmp(words[i], "--template", strlen("--template"))) return;  // it opens a file
  bool parsed = options_parse(&options, command, count, words, &error) && !options.help;
  if (parsed && option_value(&options, "device")) {
    setup_begin(&setup, &options, &error);
    setup_end(&setup);
  }
  if (parsed && command == COMMAND_BENCH) try_bench(&options, file);
  if (parsed && command < COMMAND_BENCH) try_lines(&options, file);
  options_free(&options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *end = memchr(data, '\n', size);
  if (!end) return 0;
  char *line = strndup((const char *)data, (size_t)(end - data)), *words[MAX_WORDS];
  int count = 0;
  for (char *rest = line; rest && count < MAX_WORDS;) words[count++] = strsep(&rest, " ");
  InputFile file = input_file(end + 1, size - (size_t)(end + 1 - data));
  for (CommandId command = 0; count && command < COMMAND_COUNT; command++)
    if (!strcmp(words[0], COMMANDS[command].name))
      try_command(command, count - 1, words + 1, &file);
  input_file_remove(&file);
  free(line);
  return 0;
}
