// xfrun chat on a terminal: each line typed is the next message of one conversation.
#include "cli/commands.h"
#include "cli/escape.h"
#include "cli/interrupt.h"
#include "cli/setup.h"

#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
  xfrun_job *job;
  xfrun_engine *engine;
  json_t *messages;
  int turns;
} Talk;

static bool add_message(Talk *talk, const char *role, Slice text, Error *error) {
  if (!utf8_is_valid(text)) return FAIL(error, "the message is not UTF-8");
  json_t *message = json_pack("{ss ss%}", "role", role, "content", text.bytes, text.length);
  return json_array_append_new(talk->messages, message) == 0 || FAIL_MEMORY(error);
}

static xfrun_task *make_task(const Talk *talk, const json_t *messages, Error *error) {
  char *text = json_dumps(messages, 0);
  if (!text) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  xfrun_value input[] = {xfrun_text("messages", text),
                         {"number", XFRUN_INTEGER, .number = talk->turns},
                         {"streams", XFRUN_FLAG, .number = 1}};
  xfrun_task *task = xfrun_task_create(talk->job, input, sizeof input / sizeof *input, NULL, error);
  free(text);
  return task;
}

// A conversation that has outgrown the model loses its oldest turns, and keeps room for an answer.
static xfrun_task *make_fitting_task(Talk *talk, Error *error) {
  double room = 0.875 * xfrun_get_number(xfrun_job_facts(talk->job), "input_limit", 0);
  json_t *kept = json_copy(talk->messages);
  xfrun_task *task = make_task(talk, kept, error);
  while (json_array_size(kept) > 1 && (!task || xfrun_task_count(task, "input_tokens") > room)) {
    xfrun_task_free(task);
    json_array_remove(kept, 0);
    json_array_remove(kept, 0);
    task = make_task(talk, kept, error);
  }
  size_t lost = (json_array_size(talk->messages) - json_array_size(kept)) / 2;
  if (task && lost)
    report_warning("the model's context is full: it forgets the oldest %zu of the turns", lost);
  json_decref(task ? talk->messages : kept);
  if (task) talk->messages = kept;
  return task;
}

static void show(const xfrun_value *text, size_t *shown) {
  if (text->count <= *shown) return;
  escape_print(stdout, (Slice){text->text + *shown, text->count - *shown},
               isatty(STDOUT_FILENO) ? ESCAPE_CONTROLS : 0);
  *shown = text->count;
  fflush(stdout);
}

// False means that the engine has failed. Ctrl-C ends the answer, and not the program.
static bool stream_answer(Talk *talk, xfrun_task *task, size_t *shown, Error *error) {
  xfrun_submit(talk->engine, &task, 1);
  interrupt_defer();
  for (bool done = false; !done;) {
    const xfrun_event *events;
    size_t count;
    if (interrupt_pending()) xfrun_cancel(talk->engine, task);
    if (!xfrun_step(talk->engine, &events, &count, error)) return false;
    done = count && events[count - 1].done;
    const xfrun_value *so_far = count && !done ? xfrun_task_read_so_far(task, error) : NULL;
    if (so_far) show(so_far, shown);
  }
  interrupt_forgive();
  return true;
}

// A turn that fails is reported and left out of the conversation.
static bool take_turn(Talk *talk, Slice line, Error *error) {
  talk->turns++;
  xfrun_task *task = add_message(talk, "user", line, error) ? make_fitting_task(talk, error) : NULL;
  size_t shown = 0;
  if (task && !stream_answer(talk, task, &shown, error)) return false;
  const xfrun_value *result = task ? xfrun_task_read(task, error) : NULL;
  const xfrun_value *text = result ? xfrun_get(result, "text") : NULL;
  if (text) show(text, &shown);
  if (task) puts("\n");
  fflush(stdout);
  if (!text || !add_message(talk, "assistant", (Slice){text->text, text->count}, error))
    report_error(error);
  size_t count = json_array_size(talk->messages);
  if (count % 2) json_array_remove(talk->messages, count - 1);
  xfrun_task_free(task);
  return true;
}

// Linux drops what a line of a terminal has beyond this, and says nothing.
static bool is_whole(ssize_t length) {
  enum { TERMINAL_LINE = 4096 };
  if (length != TERMINAL_LINE) return true;
  report_warning(
      "the message was not sent: a terminal cuts lines off at %d bytes; give a long text "
      "as an argument, or with -i",
      TERMINAL_LINE - 1);
  return false;
}

static bool converse(Talk *talk, Error *error) {
  report_note("type a message; Ctrl-C stops an answer, and Ctrl-D ends the conversation");
  char *line = NULL;
  size_t room = 0;
  bool ok = true;
  for (ssize_t length; ok && (fputs("> ", stderr), length = getline(&line, &room, stdin)) >= 0;) {
    Slice text = {line, (size_t)length};
    if (utf8_is_valid(text)) text = utf8_trim_end(text);
    ok = !text.length || !is_whole(length) || take_turn(talk, text, error);
  }
  fputc('\n', stderr);
  free(line);
  return ok;
}

ExitStatus command_chat(const Options *options) {
  bool as_lines = options->argument_count || options->input || options->output ||
                  options->input_format || options->format || options->shard.count ||
                  options->resume;
  if (as_lines || !isatty(STDIN_FILENO)) return command_input(options);
  Error error = {0};
  Setup setup;
  Talk talk = {.messages = json_array()};
  bool ok = setup_begin(&setup, options, &error) && setup_load(&setup, &error);
  if (ok) talk.job = xfrun_job_open(setup.held, "chat", options->settings, &error);
  ok = talk.job && setup_engines(&setup, &error);
  talk.engine = setup.engines[0];
  ok = ok && converse(&talk, &error);
  json_decref(talk.messages);
  xfrun_job_close(talk.job);
  setup_end(&setup);
  return ok ? EXIT_DONE : report_error(&error);
}
