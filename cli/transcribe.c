// xfrun transcribe: settles what is read and written, and then runs as the other commands on lines
// do.
#include "base/word_list.h"
#include "cli/commands.h"
#include "cli/files/formats.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

static bool is_named_as_media(const char *path) {
  static const char *const ENDINGS[] = {
      ".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".m4a", ".mp4", ".aac",
      ".wma", ".webm", ".mkv", ".mov", ".caf", ".au",   ".sph", ".w64",  ".amr", ".avi", NULL};
  for (const char *const *ending = ENDINGS; path && *ending; ending++)
    if (path_ends_with(path, *ending)) return true;
  return false;
}

// Looks at the first bytes of standard input, and leaves them there. Returns how many it has seen.
static ssize_t peek(char *head, size_t size) {
  int copy[2];
  if (lseek(STDIN_FILENO, 0, SEEK_CUR) >= 0) return pread(STDIN_FILENO, head, size, 0);
  if (pipe(copy) != 0) return 0;
  ssize_t count = tee(STDIN_FILENO, copy[1], size, 0);
  if (count > 0) count = read(copy[0], head, size);
  close(copy[0]);
  close(copy[1]);
  return count;
}

// A list is text, which may be gzipped or UTF-16.
static bool standard_input_is_audio(void) {
  char head[64] = "";
  ssize_t count = peek(head, sizeof head);
  if (count < 4 || !memcmp(head, "\x1f\x8b", 2) || !memcmp(head, "\xff\xfe", 2) ||
      !memcmp(head, "\xfe\xff", 2))
    return false;
  return is_listed((Slice){head, 4}, "RIFF fLaC OggS") || *head == '\xff' ||
         memchr(head, 0, (size_t)count);
}

static bool check_names(const Options *options, Error *error) {
  if (is_named_as_media(options->input))
    return FAIL_USAGE(error, "-i takes a list of recordings; give %s as an argument",
                      options->input);
  if (is_named_as_media(options->output))
    return FAIL_USAGE(error, "-o %s: the output is text; name it *.txt, *.jsonl, *.srt or *.vtt",
                      options->output);
  if (!options->argument_count && !options->input && isatty(STDIN_FILENO))
    return FAIL_USAGE(error, "give recordings as arguments, or a list of them with -i");
  return true;
}

static bool choose_format(Options *options, Error *error) {
  const char *timestamps = option_value(options, "timestamps");
  if (!options->format && options->output)
    options->format = format_is_named(options->output, ".srt")   ? "srt"
                      : format_is_named(options->output, ".vtt") ? "vtt"
                                                                 : NULL;
  bool timed = timestamps && !option_is(timestamps, "none");
  if (!option_is(options->format, "srt") && !option_is(options->format, "vtt"))
    return !timed || format_choose(options->format, options->output) == FORMAT_JSONL ||
           FAIL_USAGE(error, "--timestamps needs --format jsonl, srt or vtt");
  if (options->argument_count != 1)
    return FAIL_USAGE(error,
                      "subtitles are for one recording, given as an argument; for several, use "
                      "--format jsonl --timestamps segment");
  return timed || xfrun_set(options->settings, "timestamps", "segment", error);
}

// Each long recording under way has a temporary file open.
static void allow_more_files(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

ExitStatus command_transcribe(const Options *given) {
  static char *STANDARD[] = {"-"};
  Options options = *given;
  Error error;
  if (!check_names(given, &error)) return report_error(&error);
  if (!given->argument_count && !given->input && !given->input_format && !given->encoding &&
      standard_input_is_audio())
    options.arguments = STANDARD, options.argument_count = 1;
  allow_more_files();
  return choose_format(&options, &error) ? command_lines(&options) : report_error(&error);
}
