#include "cli/lines/mistakes.h"

#include "base/names.h"
#include "base/word_list.h"
#include "cli/files/formats.h"

#include <jansson.h>

static const char *const PACKED[] = {".zst", ".zstd", ".xz", ".bz2", ".lz4", ".lzma",
                                     ".br",  ".zip",  ".7z", ".tar", ".tgz", NULL};
static const char *const OTHER_FORMATS[] = {
    ".json",        ".csv",   ".xlsx",  ".xls", ".ods", ".docx", ".odt",  ".pdf",
    ".parquet",     ".arrow", ".npz",   ".pt",  ".pkl", ".h5",   ".hdf5", ".pb",
    ".safetensors", ".tmx",   ".xliff", ".xlf", ".jpg", ".jpeg", ".png",  NULL};

static const char *find_ending(const char *path, const char *const *endings) {
  while (path && *endings && !format_is_named(path, *endings)) endings++;
  return path ? *endings : NULL;
}

static bool check_output_name(const Options *options, Error *error) {
  const char *path = options->output, *ending = find_ending(path, PACKED);
  if (ending)
    return FAIL_USAGE(error, "-o %s: xfrun writes no %s files; name it *.gz, or pipe the output",
                      path, ending);
  ending = options->format ? NULL : find_ending(path, OTHER_FORMATS);
  return !ending || FAIL_USAGE(error,
                               "-o %s: the output would be lines, not a %s file; name it *.txt or "
                               "*.jsonl, or keep the name with --format text or --format jsonl",
                               path, ending);
}

// A folder counts only if it is written as a path, since plain words often name one.
static bool names_a_file(const char *word) {
  struct stat file;
  if (stat(word, &file) != 0) return false;
  return !S_ISDIR(file.st_mode) || (strchr(word, '/') && word[strspn(word, "./")]);
}

bool mistakes_check_arguments(const Options *options, Error *error) {
  for (int i = 0; i < options->argument_count - options->literal_count; i++) {
    const char *word = options->arguments[i];
    if (names_a_file(word) || !strcmp(word, "-"))
      return FAIL_USAGE(error,
                        "'%.200s' names a file, but arguments are text: read it with -i, or put -- "
                        "before it to run the name itself",
                        word);
  }
  return true;
}

bool mistakes_check_names(const Options *options, Error *error) {
  if (options->input && !options->input_format && format_is_named(options->input, ".json"))
    return FAIL_USAGE(error,
                      "%s is named as JSON; give --input-format jsonl if it has a record a line, "
                      "json for an array of them, or text",
                      options->input);
  if (options->encoding && options->argument_count && !options->target && !options->from_document)
    return FAIL_USAGE(error, "--encoding is for files and standard input; arguments are UTF-8");
  // For these, only the model says whether arguments are files.
  bool may_read_files = options->command == COMMAND_TRANSCRIBE ||
                        options->command == COMMAND_EMBED || options->command == COMMAND_CLASSIFY;
  return (may_read_files || mistakes_check_arguments(options, error)) &&
         check_output_name(options, error);
}

// Prose and code begin with brackets too: "{name} is here", "[1] A note". So the line must parse,
// or open an object with a key, or open a document and end there.
static bool looks_like_json(const char *text, size_t length) {
  size_t marks = 0, at = 0;
  char first[3] = "";
  for (; at < length && marks < sizeof first; at++)
    if (!strchr(" \t", text[at])) first[marks++] = text[at];
  if (first[0] != '{' && first[0] != '[') return false;
  if (marks == 1 || !memcmp(first, "{\"", 2) || !memcmp(first, "[{\"", 3)) return true;
  json_t *array = first[1] == '"' ? json_loadb(text, length, 0, NULL) : NULL;
  bool parses = array != NULL;
  json_decref(array);
  return parses;
}

static bool looks_like_image(SourceLine line) {
  return line.length >= 4 &&
         (!memcmp(line.text, "\x89PNG", 4) || !memcmp(line.text, "\xFF\xD8\xFF", 3));
}

// The NUL tells a header from a text that begins with the same letters.
static bool looks_like_audio(SourceLine line) {
  return line.length >= 4 && memchr(line.text, 0, line.length) &&
         (is_listed_exactly((Slice){line.text, 4}, "RIFF RF64 fLaC OggS FORM caff") ||
          !memcmp(line.text, "ID3", 3));
}

bool mistakes_check_first_line(const Source *source, SourceLine line, bool is_target,
                               Error *error) {
  if (source->bytes && looks_like_audio(line))
    return FAIL_USAGE(error,
                      "%s looks like a recording, not lines; give it to transcribe as an argument",
                      bytes_name(source->bytes));
  if (source->bytes && looks_like_image(line))
    return FAIL_USAGE(error,
                      "%s is an image, not lines; a model of images takes its path as an argument, "
                      "or a list of paths with -i",
                      bytes_name(source->bytes));
  if (!source->bytes || !looks_like_json(line.text, line.length)) return true;
  return FAIL_USAGE(error,
                    "%s looks like JSON, not text; %s if it has a record a line, or give "
                    "--input-format text",
                    bytes_name(source->bytes),
                    is_target ? "name it *.jsonl" : "give --input-format jsonl");
}
