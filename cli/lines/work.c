#include "cli/lines/work.h"

#include "base/names.h"
#include "cli/commands.h"
#include "cli/files/paths.h"
#include "cli/report.h"

#include <stdlib.h>
#include <unistd.h>

static bool check_formats(const Work *work, Error *error) {
  const Options *options = work->options;
  if (options->input && options->argument_count)
    return FAIL_USAGE(error, "give --input or text as arguments ('%.40s'), not both",
                      options->arguments[0]);
  if (work->input_format == FORMAT_NPY)
    return FAIL_USAGE(error, "--input takes text or JSON Lines, not an .npy array");
  if (work->input_format == FORMAT_OPENAI &&
      (options->command != COMMAND_CHAT || option_is(options->format, "text")))
    return FAIL_USAGE(error, "--input-format openai is for chat, and takes no --format text");
  if (option_number(options, "n-best") > 1 && work->output_format != FORMAT_JSONL)
    return FAIL_USAGE(error, "--n-best needs --format jsonl");
  if (option_number(options, "top-logprobs") && work->output_format != FORMAT_JSONL)
    return FAIL_USAGE(error, "--top-logprobs needs --format jsonl");
  if (option_value(options, "align") && work->output_format != FORMAT_JSONL)
    return FAIL_USAGE(error, "--align needs --format jsonl");
  if (work->output_format != FORMAT_NPY) return true;
  if (options->command != COMMAND_EMBED || work->gzip_output)
    return FAIL_USAGE(error, "only embed writes an .npy array, and not gzipped");
  if (option_is(option_value(options, "pooling"), "none"))
    return FAIL_USAGE(error, "an .npy array has one vector a line; --pooling none needs jsonl");
  return true;
}

bool work_begin(Work *work, const Options *options, Error *error) {
  CommandId command = options->command;
  *work = (Work){.options = options,
                 .input_format = format_choose(options->input_format, options->input),
                 .output_format = format_choose(options->format, options->output),
                 .gzip_output = options->output && path_ends_with(options->output, ".gz"),
                 .takes_ids = option_value(options, "ids") || options->decode,
                 .chats = command == COMMAND_CHAT || option_value(options, "chat"),
                 .to_terminal = path_is_standard(options->output) && isatty(STDOUT_FILENO),
                 .ignored = calloc(1, sizeof(Ignored))};
  if (!work->ignored) return FAIL_MEMORY(error);
  *work->ignored = (Ignored){PTHREAD_MUTEX_INITIALIZER, json_object()};
  if (work->input_format == FORMAT_OPENAI) work->output_format = FORMAT_OPENAI;
  work->takes_pairs = command == COMMAND_EMBED || command == COMMAND_CLASSIFY ||
                      (command == COMMAND_TOKENIZE && !options->decode && !work->chats);
  work->verbatim =
      options->argument_count == 1 &&
      (!options->from_document || option_is(option_value(options, "input-format"), "whole")) &&
      work->output_format == FORMAT_TEXT && !options->output;
  work->streams = work->verbatim && !work->takes_ids &&
                  (command == COMMAND_GENERATE || command == COMMAND_CHAT ||
                   (command == COMMAND_TRANSCRIBE && !option_is(options->format, "srt") &&
                    !option_is(options->format, "vtt")));
  if (options->target && command != COMMAND_SCORE && (!work->takes_pairs || work->takes_ids))
    return FAIL_USAGE(error,
                      "--pair takes a second text, and does not go with --ids, --decode or --chat");
  return check_formats(work, error);
}

static bool is_constrained(const Options *options) {
  return option_value(options, "json-schema") || option_value(options, "regex") ||
         option_value(options, "choice");
}

double work_fact(const Work *work, const char *name) {
  return xfrun_get_number(xfrun_job_facts(work->job), name, 0);
}

bool work_set_model(Work *work, xfrun_model *model, Error *error) {
  const Options *options = work->options;
  const char *kind = options->decode ? "detokenize" : COMMANDS[options->command].name;
  work->model = model;
  work->job = xfrun_job_open(model, kind, options->settings, error);
  if (!work->job) return false;
  work->searches = work_fact(work, "searches") != 0;
  work->reads_files = work_fact(work, "reads_files") != 0;
  work->writes_text = work_fact(work, "writes_text") != 0;
  work->keeps_layout = work_fact(work, "keeps_layout") != 0;
  work->vector_width = (int)work_fact(work, "vector_width");
  work->has_languages =
      work->input_format == FORMAT_JSONL && xfrun_job_is_language(work->job, "en");
  if (options->command == COMMAND_SCORE && work_fact(work, "has_encoder") != 0 &&
      !options->target && work->input_format != FORMAT_JSONL)
    return FAIL_USAGE(error, "an encoder-decoder needs --target: the text to score for each line");
  if (options->target && work->takes_pairs && !xfrun_job_check_pairs(work->job, error))
    return false;
  if (option_value(options, "draft") && work_fact(work, "rows") > 1)
    report_warning(
        "--draft has no effect with several rows: it needs --beam 1 and a single sample");
  else if (option_value(options, "draft") && is_constrained(options))
    report_warning("--draft has no effect with --json-schema, --regex or --choice");
  // Records may bring their own languages, or ids.
  return work->input_format == FORMAT_JSONL || work->reads_files ||
         xfrun_job_check_text(work->job, error);
}

void work_end(Work *work) {
  xfrun_job_close(work->job);
  if (work->ignored) json_decref(work->ignored->names);
  free(work->ignored);
}
