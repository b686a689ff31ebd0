// How a request is searched, and the one table that describes each setting for flags, records,
// generation_config.json, weight files and the library. A new setting is a member and a row.
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "kernels/search_kinds.h"

#include <stdint.h>

enum { MAX_SEQUENCE = 1 << 17 };  // tokens in any one input or output

// A borrowed list of token ids.
typedef struct {
  const int32_t *ids;
  int count;
} IdList;

typedef struct {
  const float *values;
  int count;
} Reals;

// Borrowed strings, one after the other, each closed by a NUL.
typedef struct {
  const char *bytes;
  int size;
} Strings;

#define FOR_STRINGS(item, strings)                                                                \
  for (const char *(item) = (strings).bytes; (item) && (item) < (strings).bytes + (strings).size; \
       (item) += strlen(item) + 1)

// The text of every token, for matching stop strings on the device.
typedef struct {
  const char *bytes;
  const int32_t *starts;   // count + 1 offsets into bytes
  const uint8_t *special;  // 1 for a token that decoding skips; a stop holds all of it or none
  int count;
} TokenTexts;

// Under a constraint an output is its tokens' own bytes, perhaps without a first space. A
// tokenizer's decoding may tidy a text, and so break the constraint.
typedef enum { DECODED, VERBATIM, VERBATIM_AFTER_SPACE } Verbatim;

// It owns nothing, so a copy with one member changed is cheap.
typedef struct {
  int beams;
  int n_best;  // hypotheses: the best of the beams, or as many samples
  BeamRule beam_rule;
  float length_penalty;
  EarlyStopping early_stopping;
  float diversity_penalty;

  // 0 means not set. The `_tokens` pair counts new tokens and wins over the `_length` pair, which
  // counts the decoder's prompt or start token too. With no limit set, a model with an encoder may
  // write three times the source plus 16 tokens and any other 128. The position limit always holds.
  int min_tokens, max_tokens, min_length, max_length;
  // LightSeq's allowance beyond the source length, used when no other limit is set; -1: not set.
  int extra_length;

  int no_repeat_ngram;
  float repetition_penalty;
  float presence_penalty, frequency_penalty;  // for tokens generated: once, and each time
  bool renormalize;                           // take the log-softmax again after bans and penalties
  int top_logprobs;

  bool sample;
  bool no_sample;  // only as a choice, which turns `sample` off
  int top_k;       // 0: no limit
  float top_p, min_p, typical_p, temperature;
  uint64_t seed;
  const char *unknown_filter;  // one of the checkpoint's that is not implemented, or NULL

  int32_t start_id;         // the decoder's first input; -1 without an encoder
  int32_t forced_first_id;  // -1: none
  IdList end_ids, forced_last_ids;
  IdList suppressed_ids, first_suppressed_ids;
  IdList banned;  // sequences of ids, each closed by -1: transformers' bad_words_ids
  IdList biased;  // the same, with a value in `biases` for each: its sequence_bias
  Reals biases;
  Strings stop_strings, stops;  // the checkpoint's and the user's; both apply

  // The engine knows no text, so it reads the next three in place of these two.
  Strings bans;
  const char *target_prefix;  // or NULL; it becomes the request's target
  // One of these becomes the request's guide.
  const char *json_schema, *regex;
  Strings choices;

  // Not in the table: whoever has the tokenizer fills them in.
  IdList ban_ids;                 // `bans` as sequences, like `banned`
  IdList avoided_ids;             // single tokens never to write, such as the unknown one
  const TokenTexts *token_texts;  // for stop strings; one for an engine, which it must outlive
  Verbatim verbatim;
  SpeechRules speech;
} Settings;

// transformers' defaults: one beam, no sampling, top-k 50, no ids.
Settings settings_defaults(void);
// Checks ranges, ids and combinations.
bool settings_check(const Settings *, int vocabulary, Error *);

static inline bool settings_have_stops(const Settings *settings) {
  return settings->stops.size || settings->stop_strings.size;
}

typedef enum {
  SETTING_FLAG,       // bool
  SETTING_INTEGER,    // int
  SETTING_REAL,       // float
  SETTING_SEED,       // uint64_t
  SETTING_SIZE,       // size_t, with K, M, G or T
  SETTING_WORD,       // an enumeration
  SETTING_TEXT,       // const char *
  SETTING_TEXTS,      // Strings
  SETTING_ID,         // int32_t, or -1
  SETTING_IDS,        // IdList
  SETTING_SEQUENCES,  // IdList, each sequence closed by -1
  SETTING_REALS,      // Reals
} SettingType;

typedef struct {
  const char *name;        // for users, with underscores; NULL if only a model's file sets it
  const char *checkpoint;  // in generation_config.json, or NULL; users may write this one too
  const char *stored;      // in weight files, where it never changes; or NULL
  SettingType type;
  size_t offset;  // of its member
  double least, most;
  const char *const *words;  // by value, closed by NULL
  const char *group, *help;  // for users: "Search" or "Sampling", and a phrase
  const char *alias;         // one more name that users may know
  bool implies_sampling;
  const char *value_name;  // in help, if not the usual one of its type
  const char *kinds;       // the kinds of task that read it, between spaces; NULL: all that search
} Setting;

enum { MAX_SETTINGS = 64 };
// Those with a name come first.
extern const Setting SETTINGS[];
extern const int SETTING_COUNT;

// The row that users know by this name, or NULL. Letter case is free, and a dash is an underscore.
const Setting *setting_find(const char *name);
size_t setting_size(const Setting *);  // of its member
// What a user may give it, such as "a number from 0 to 1".
void setting_describe(const Setting *, char *text, size_t size);

static inline void *setting_member(const Setting *setting, const void *values) {
  return (char *)values + setting->offset;
}
