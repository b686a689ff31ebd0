// The command line after parsing, and the one table that describes every option.
#pragma once

#include "base/error.h"
#include "include/xfrun.h"

#include <stddef.h>
#include <stdint.h>

typedef enum {
  COMMAND_TRANSLATE,
  COMMAND_GENERATE,
  COMMAND_CHAT,
  COMMAND_SCORE,
  COMMAND_EMBED,
  COMMAND_CLASSIFY,
  COMMAND_TOKENIZE,
  COMMAND_TRANSCRIBE,
  COMMAND_BENCH,
  COMMAND_SERVE,
  COMMAND_CONVERT,
  COMMAND_INSPECT,
  COMMAND_DOCTOR,
  COMMAND_COUNT
} CommandId;

enum { MAX_LIST = 64, MAX_OPTIONS = 192 };

typedef struct {
  int count, values[MAX_LIST];
  int ends[MAX_LIST];  // of those that are ranges; else 0
} NumberList;

typedef struct {
  int count;
  const char *values[MAX_LIST];
} TextList;

typedef struct {
  int index, count;  // K and N of --shard K/N
} Shard;

// Most options are the library's settings, and go there. The members are the command line's own.
// One that was not given is 0, false, NULL or an empty list. A choice is kept as its word.
typedef struct {
  CommandId command;
  char **arguments;  // those that are not options, in order
  int argument_count;
  bool from_document;  // they are its texts, and stand in for lines
  int literal_count;   // the last of them, which came after "--"

  xfrun_settings *settings;
  // By row of the table: the last value as typed ("" for a flag) or NULL, and a checksum of all.
  const char *values[MAX_OPTIONS];
  uint32_t sums[MAX_OPTIONS];

  bool help, quiet, verbose;
  const char *model;
  const char *input, *input_format, *encoding;
  const char *target;  // the file whose lines go with the input's: --target or --pair
  bool decode;
  const char *output, *format;
  bool resume, fixed_batches;
  Shard shard;

  const char *stored_type, *stored_quantization;  // convert

  const char *shape, *outputs;
  NumberList batches, seq_lens, beams;
  int requests, long_len, shared_len, out_len, warmup, repeat;
  TextList baselines;
  bool profile;

  TextList models, origins;  // serve
  const char *host, *key_file;
  int port, max_body, max_audio, max_connections, max_queue, idle_timeout;
} Options;

// How a value is read, and the type of the field that it goes to.
typedef enum {
  VALUE_NONE,     // bool
  VALUE_TEXT,     // const char *
  VALUE_PATH,     // the same; completion offers file names
  VALUE_CHOICE,   // const char *, one of the words that `value` separates by |
  VALUE_PATHS,    // TextList of file names: the option may be repeated
  VALUE_INTEGER,  // int, from `least` to `most`
  VALUE_LIST,     // NumberList of such, separated by commas
  VALUE_RANGES,   // the same, where each may also be LEAST:MOST
  VALUE_SHARD,    // Shard
} ValueKind;

typedef struct {
  const char *group;  // the heading that it is listed under; a group's rows are adjacent
  const char *name;   // without the dashes; two rows may share one if they share no command
  char letter;        // the short form, or 0
  unsigned commands;  // bit N: CommandId N takes it
  ValueKind kind;
  size_t offset;      // of its field in Options
  const char *value;  // the value's name in help; NULL for VALUE_NONE
  const char *help;   // without a full stop
  double least, most;
  // The library's name for it, which then reads the value; `kind` only serves help and completion.
  const char *setting;
  bool repeats;
} Option;

// Complete before main starts.
extern Option OPTIONS[MAX_OPTIONS];
extern int OPTION_COUNT;

static inline bool option_applies(const Option *option, CommandId command) {
  return option->commands >> command & 1;
}

// Reads the words after the command's name. It keeps pointers into `words`, and reorders it.
// Free the options even if this fails.
bool options_parse(Options *, CommandId, int count, char **words, Error *);
// Whether it names a file, of which the library takes the contents: it reads none itself.
bool option_takes_contents(const Option *);
void options_free(Options *);

// The last value of the command's option of this name: "" for a flag, NULL if it was not given.
const char *option_value(const Options *, const char *name);
// The same as a number, or 0.
uint64_t option_number(const Options *, const char *name);

// Whether a choice was given and is this word.
bool option_is(const char *choice, const char *word);
