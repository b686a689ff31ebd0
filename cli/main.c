// Finds the command, reads its options and runs it.
#include "base/machine.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/setup.h"
#include "cli/spelling.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool find_command(const char *name, CommandId *command, Error *error) {
  Spelling spelling = {.typed = name};
  for (int i = 0; i < COMMAND_COUNT; i++) {
    *command = (CommandId)i;
    if (!strcmp(COMMANDS[i].name, name)) return true;
    spelling_offer(&spelling, COMMANDS[i].name);
  }
  if (spelling.best)
    return FAIL_USAGE(error, "unknown command '%.80s'; did you mean %s?", name, spelling.best);
  return FAIL_USAGE(error, "unknown command '%.80s'; see 'xfrun --help'", name);
}

static ExitStatus run(int count, char **words, Options *options) {
  if (count < 1) {
    help_overview(stderr);
    return EXIT_USAGE;
  }
  if (!strcmp(words[0], "--version")) {
    puts("xfrun " XFRUN_VERSION);
    return EXIT_DONE;
  }
  bool help = !strcmp(words[0], "--help") || !strcmp(words[0], "-h") || !strcmp(words[0], "help");
  if (help && count == 1) {
    help_overview(stdout);
    return EXIT_DONE;
  }
  Error error = {0};
  CommandId command;
  if (!find_command(words[help], &command, &error)) return report_error(&error);
  if (!help && !options_parse(options, command, count - 1, words + 1, &error))
    return report_error(&error);
  if (help || options->help) {
    help_command(stdout, command);
    return EXIT_DONE;
  }
  report_set_quiet(options->quiet);
  return COMMANDS[command].run(options);
}

// When an allocation fails, Jansson drops bytes from a string, blames the text or aborts. So it
// never sees one fail. No weight file is open while it runs, and an output can be resumed.
static void *allocate_for_json(size_t bytes) {
  void *memory = malloc(bytes);
  if (memory) return memory;
  Error error;
  (void)FAIL_MEMORY(&error);
  _exit((int)report_error(&error));
}

// The first file opened would take the number of a closed standard stream, and get what is meant
// for that. These stand-ins are open the wrong way round, so that using them still fails.
static void occupy_standard_streams(void) {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
      _exit(EXIT_FAILED);
}

int main(int argc, char **argv) {
  occupy_standard_streams();
  json_set_alloc_funcs(allocate_for_json, free);
  // A file size limit then shows as a failed write, which is reported like a full disk.
  signal(SIGXFSZ, SIG_IGN);
  Options options = {0};
  ExitStatus status = run(argc - 1, argv + 1, &options);
  if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE && status == EXIT_DONE) {
    Error error;
    error_format(&error, FAULT_FAILED, "cannot write standard output: %s", strerror(errno));
    status = report_error(&error);
  }
  // CUDA's exit handlers only cost time, but profilers, which are run on bench, save in theirs.
  if (!TEARS_DOWN && options.command != COMMAND_BENCH) machine_exit((int)status);
  options_free(&options);
  return (int)status;
}
