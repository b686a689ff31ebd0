// The command line after parsing, and the one table that describes every option.
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef enum {
  COMMAND_TRANSLATE,
  COMMAND_GENERATE,
  COMMAND_SCORE,
  COMMAND_EMBED,
  COMMAND_CLASSIFY,
  COMMAND_TOKENIZE,
  COMMAND_BENCH,
  COMMAND_CONVERT,
  COMMAND_INSPECT,
  COMMAND_DOCTOR,
  COMMAND_COUNT
} CommandId;

enum { MAX_LIST = 64, MAX_OPTIONS = 96 };

typedef struct {
  int count, values[MAX_LIST];
} NumberList;

typedef struct {
  int count;
  const char *values[MAX_LIST];
} TextList;

typedef struct {
  int index, count;  // K and N of --shard K/N
} Shard;

// An option that was not given is 0, false, NULL or an empty list; OPTION_GIVEN tells that from a
// given 0. A choice is kept as its word, already checked against the table.
typedef struct {
  CommandId command;
  char **arguments;  // those that are not options, in order
  int argument_count;
  int literal_count;        // the last of them, which came after "--"
  bool given[MAX_OPTIONS];  // by row of the table

  bool help, quiet, verbose;
  const char *model, *tokenizer;

  const char *device, *dtype, *quantize;
  int threads;
  size_t max_memory;

  const char *input, *input_format, *encoding, *prefix, *from, *to;
  const char *target;  // the file whose lines go with the input's: --target or --pair
  bool ids, raw, decode;
  const char *output, *format;

  int beam, n_best, min_tokens, max_tokens, no_repeat_ngram;
  const char *beam_rule, *early_stopping, *target_prefix;
  float length_penalty, diversity_penalty, repetition_penalty;
  TextList bans, stops;

  bool sample, no_sample;
  int top_k;
  float top_p, temperature;
  uint64_t seed;

  const char *pooling;
  bool normalize;

  int batch, max_input_tokens;
  const char *long_lines;
  bool split_sentences, resume, fixed_batches;
  Shard shard;

  const char *shape, *outputs;
  NumberList batches, seq_lens, beams;
  int out_len, warmup, repeat;
  TextList baselines;
  bool profile;
} Options;

// How a value is read, and the type of the field that it goes to.
typedef enum {
  VALUE_NONE,     // bool
  VALUE_TEXT,     // const char *
  VALUE_PATH,     // the same; completion offers file names
  VALUE_CHOICE,   // const char *, one of the words that `value` separates by |
  VALUE_TEXTS,    // TextList: the option may be repeated
  VALUE_PATHS,    // the same, of file names
  VALUE_INTEGER,  // int, from `least` to `most`
  VALUE_LIST,     // NumberList of such, separated by commas
  VALUE_REAL,     // float, from `least` to `most`
  VALUE_SEED,     // uint64_t
  VALUE_SIZE,     // size_t, with K, M, G or T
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
} Option;

extern const Option OPTIONS[];
extern const int OPTION_COUNT;

static inline bool option_applies(const Option *option, CommandId command) {
  return option->commands >> command & 1;
}

// Reads the words after the command's name. It keeps pointers into `words`, and reorders it.
bool options_parse(Options *, CommandId, int count, char **words, Error *);

bool options_field_given(const Options *, size_t offset);
#define OPTION_GIVEN(options, field) options_field_given(options, offsetof(Options, field))

// Whether a choice was given and is this word.
bool option_is(const char *choice, const char *word);
