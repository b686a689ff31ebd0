// What a command is to do with each line, settled once from the options and the model. It does not
// change afterwards, so every thread may read it.
#pragma once

#include "cli/lines/formats.h"
#include "cli/options.h"
#include "text/tokenizer/tokenizer.h"

typedef enum { LONG_FAIL, LONG_TRUNCATE, LONG_SPLIT } LongLines;

// The job for the model's own search settings, or for those of one of its tasks.
typedef struct {
  JobSettings job;
  Error refusal;  // set if the options do not go with these settings
  int32_t *banned;
} Variant;

typedef struct {
  const Options *options;
  Format input_format, output_format;
  bool gzip_output;

  const Model *model;
  Tokenizer *tokenizer;  // NULL where ids need none, or the model has none
  bool has_encoder;
  bool writes_text;  // generated ids are decoded
  bool tags_tokens;  // classify, with a token or CRF head
  bool streams;      // one prompt as an argument, whose result is written unescaped as it comes
  int input_limit;   // tokens
  int vector_width;  // embed

  // For lines that name no language. JSON Lines input may leave the languages to its records, and
  // then `no_direction` says what is wrong with a record that does not name them.
  Direction direction;
  Error no_direction;

  Variant *variants;  // the model's, then one for each task
  Tokens bans;        // --ban: sequences, each closed by -1
  TokenTexts token_texts;
} Work;

// Chooses the formats and checks all that can be checked without the model.
bool work_begin(Work *, const Options *, Error *);
bool work_set_model(Work *, const Model *, Error *);
void work_end(Work *);

bool work_direction(const Work *, const char *from, const char *to, Direction *, Error *);
const Variant *work_variant(const Work *, const Direction *);
// `names_target` says that the line, or --to, names a target language.
LongLines work_long_lines(const Work *, bool names_target);
// Whether a second text, from a record or from --pair, is part of this command's input.
bool work_takes_pairs(const Work *);
bool work_check_pairs(const Work *, Error *);
// Of the ids that the model reads, and of those that it writes.
int work_input_vocabulary(const Work *);
int work_output_vocabulary(const Work *);
