#include "engine/model/settings.h"

#include "base/names.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

static const char *const BEAM_RULES[] = {[BEAM_TRANSFORMERS] = "transformers",
                                         [BEAM_LIGHTSEQ] = "lightseq",
                                         [BEAM_LIGHTSEQ_GREEDY] = "lightseq_greedy",
                                         NULL};
static const char *const EARLY_STOPPINGS[] = {[EARLY_STOPPING_FALSE] = "false",
                                              [EARLY_STOPPING_TRUE] = "true",
                                              [EARLY_STOPPING_NEVER] = "never",
                                              NULL};

enum { MOST_LIST = 1 << 24 };
static const float MOST_BIAS = 1e30F;

#define AT(kind, member) .type = SETTING_##kind, .offset = offsetof(Settings, member)
#define RANGE(from, to) .least = (from), .most = (to)
#define SEARCH(text) .group = "Search", .help = (text)
#define CONSTRAINT(text) SEARCH(text), .kinds = " generate chat "
#define SAMPLING(text) .group = "Sampling", .help = (text)
#define FILTER(text) SAMPLING(text), .implies_sampling = true

// {for users, in generation_config.json, in weight files, ...}. Help lists them in this order.
const Setting SETTINGS[] = {
    {"beam", "num_beams", "beams", AT(INTEGER, beams), RANGE(1, MAX_BEAMS),
     SEARCH("the beam width; 1 is greedy")},
    {"beam_rule", NULL, "beam_rule", AT(WORD, beam_rule), RANGE(0, BEAM_LIGHTSEQ), BEAM_RULES,
     SEARCH("whose beam search to follow")},
    {"n_best", "num_return_sequences", "n_best", AT(INTEGER, n_best), RANGE(1, MAX_BEAMS),
     SEARCH("beams or samples to give for each line; needs jsonl output")},
    {"length_penalty", "length_penalty", "length_penalty", AT(REAL, length_penalty),
     RANGE(-FLT_MAX, FLT_MAX), SEARCH("higher values favour longer outputs")},
    {"early_stopping", "early_stopping", "early_stopping", AT(WORD, early_stopping),
     RANGE(0, EARLY_STOPPING_NEVER), EARLY_STOPPINGS,
     SEARCH("when the transformers rule stops looking for better beams")},
    {"diversity_penalty", NULL, "diversity_penalty", AT(REAL, diversity_penalty), RANGE(0, FLT_MAX),
     SEARCH("deducted for each rank among a beam's candidates")},
    {"min_tokens", "min_new_tokens", "min_tokens", AT(INTEGER, min_tokens), RANGE(0, MAX_SEQUENCE),
     SEARCH("new tokens before the output may end")},
    {"max_tokens", "max_new_tokens", "max_tokens", AT(INTEGER, max_tokens), RANGE(1, MAX_SEQUENCE),
     SEARCH("the most new tokens"), .alias = "max_completion_tokens"},
    {"no_repeat_ngram", "no_repeat_ngram_size", "no_repeat_ngram", AT(INTEGER, no_repeat_ngram),
     RANGE(0, MAX_SEQUENCE), SEARCH("let no run of N tokens come twice; 0 is off")},
    {"repetition_penalty", "repetition_penalty", "repetition_penalty", AT(REAL, repetition_penalty),
     RANGE(FLT_MIN, FLT_MAX), SEARCH("above 1, discourages tokens already seen")},
    {"presence_penalty", NULL, NULL, AT(REAL, presence_penalty), RANGE(-100, 100),
     SEARCH("deducted from the logit of each token already written")},
    {"frequency_penalty", NULL, NULL, AT(REAL, frequency_penalty), RANGE(-100, 100),
     SEARCH("the same, for each time that it was written")},
    {"ban", NULL, NULL, AT(TEXTS, bans), SEARCH("never write this text's tokens; may be repeated")},
    {"stop", NULL, NULL, AT(TEXTS, stops),
     SEARCH("end an output where this text comes; may be repeated"), .alias = "stop_strings"},
    {"target_prefix", NULL, NULL, AT(TEXT, target_prefix),
     SEARCH("begin every output with this text")},
    {"top_logprobs", NULL, NULL, AT(INTEGER, top_logprobs), RANGE(0, MAX_TOP_TOKENS),
     SEARCH("list the N likeliest tokens at each place; needs jsonl output")},
    {"json_schema", NULL, NULL, AT(TEXT, json_schema),
     CONSTRAINT("write JSON that is valid under this schema"), .value_name = "FILE"},
    {"regex", NULL, NULL, AT(TEXT, regex), CONSTRAINT("write a text that this matches as a whole"),
     .value_name = "REGEX"},
    {"choice", NULL, NULL, AT(TEXTS, choices),
     CONSTRAINT("write one of these texts; may be repeated")},

    {"sample", "do_sample", "sample", AT(FLAG, sample), SAMPLING("draw tokens at random")},
    {"no_sample", NULL, NULL, AT(FLAG, no_sample), SAMPLING("turn a checkpoint's sampling off")},
    {"top_k", "top_k", "top_k", AT(INTEGER, top_k), RANGE(0, INT32_MAX),
     FILTER("draw from the best N tokens (0: all)")},
    {"top_p", "top_p", "top_p", AT(REAL, top_p), RANGE(0, 1),
     FILTER("draw from the best tokens that add up to X")},
    {"min_p", "min_p", "min_p", AT(REAL, min_p), RANGE(0, 1),
     FILTER("draw from tokens at least X times as likely as the best")},
    {"typical_p", "typical_p", "typical_p", AT(REAL, typical_p), RANGE(0, 1),
     FILTER("draw from the most typical tokens that add up to X")},
    {"temperature", "temperature", "temperature", AT(REAL, temperature), RANGE(0, FLT_MAX),
     FILTER("divide the logits by X (0: greedy)")},
    {"seed", NULL, NULL, AT(SEED, seed), SAMPLING("the seed of the random numbers (default 0)")},

    {NULL, NULL, "unknown_filter", AT(TEXT, unknown_filter)},
    {NULL, "min_length", "min_length", AT(INTEGER, min_length), RANGE(0, INT32_MAX)},
    {NULL, "max_length", "max_length", AT(INTEGER, max_length), RANGE(1, INT32_MAX)},
    {NULL, NULL, "extra_length", AT(INTEGER, extra_length), RANGE(-1, INT32_MAX)},
    {NULL, "renormalize_logits", "renormalize", AT(FLAG, renormalize)},
    {NULL, "decoder_start_token_id", "start_id", AT(ID, start_id)},
    {NULL, "forced_bos_token_id", "forced_first_id", AT(ID, forced_first_id)},
    {NULL, "eos_token_id", "end_ids", AT(IDS, end_ids)},
    {NULL, "forced_eos_token_id", "forced_last_ids", AT(IDS, forced_last_ids)},
    {NULL, "suppress_tokens", "suppressed_ids", AT(IDS, suppressed_ids)},
    {NULL, "begin_suppress_tokens", "first_suppressed_ids", AT(IDS, first_suppressed_ids)},
    {NULL, "bad_words_ids", "banned", AT(SEQUENCES, banned)},
    {NULL, NULL, "biased", AT(SEQUENCES, biased)},
    {NULL, "sequence_bias", "biases", AT(REALS, biases)},
    {NULL, "stop_strings", "stop_strings", AT(TEXTS, stop_strings)},
};

const int SETTING_COUNT = sizeof SETTINGS / sizeof *SETTINGS;
_Static_assert(sizeof SETTINGS / sizeof *SETTINGS <= MAX_SETTINGS, "Choices.given is too short");

// A weight file leaves out what has these values, so they never change.
Settings settings_defaults(void) {
  return (Settings){.beams = 1,
                    .n_best = 1,
                    .length_penalty = 1,
                    .extra_length = -1,
                    .repetition_penalty = 1,
                    .top_k = 50,
                    .top_p = 1,
                    .typical_p = 1,
                    .temperature = 1,
                    .start_id = -1,
                    .forced_first_id = -1};
}

const Setting *setting_find(const char *name) {
  for (const Setting *row = SETTINGS; row < SETTINGS + SETTING_COUNT && row->name; row++)
    if (names_alike(name, row->name) || names_alike(name, row->checkpoint) ||
        names_alike(name, row->alias))
      return row;
  return NULL;
}

size_t setting_size(const Setting *setting) {
  switch (setting->type) {
  case SETTING_FLAG: return sizeof(bool);
  case SETTING_SEED: return sizeof(uint64_t);
  case SETTING_SIZE: return sizeof(size_t);
  case SETTING_TEXT: return sizeof(const char *);
  case SETTING_TEXTS: return sizeof(Strings);
  case SETTING_IDS:
  case SETTING_SEQUENCES: return sizeof(IdList);
  case SETTING_REALS: return sizeof(Reals);
  default: return sizeof(int32_t);
  }
}

void setting_describe(const Setting *setting, char *text, size_t size) {
  double least = setting->least, most = setting->most;
  if (setting->type == SETTING_WORD) {
    snprintf(text, size, "one of ");
    for (int i = (int)least; i <= (int)most; i++)
      snprintf(text + strlen(text), size - strlen(text), i > least ? "|%s" : "%s",
               setting->words[i]);
  } else if (setting->type == SETTING_INTEGER) {
    snprintf(text, size, "a whole number from %.0f to %.0f", least, most);
  } else if (setting->type == SETTING_REAL && most < FLT_MAX) {
    snprintf(text, size, "a number from %g to %g", least, most);
  } else if (setting->type == SETTING_REAL) {
    snprintf(text, size, "a number%s", least < 0 ? "" : least > 0 ? " above 0" : ", 0 or more");
  } else {
    snprintf(text, size, "%s",
             setting->type == SETTING_SEED   ? "a whole number from 0 to 2^64 - 1"
             : setting->type == SETTING_SIZE ? "a size such as 512M or 8G"
             : setting->type == SETTING_FLAG ? "true or false"
                                             : "some text");
  }
}

// What only sampling reads may be anything without it. A stored length may be beyond any limit,
// or 0 for none.
static bool check_range(const Setting *row, const Settings *s, Error *error) {
  const void *member = setting_member(row, s);
  if (row->type != SETTING_REAL && row->type != SETTING_INTEGER) return true;
  if (row->implies_sampling && !s->sample) return true;
  double value = row->type == SETTING_REAL ? (double)*(const float *)member : *(const int *)member;
  bool length = row->type == SETTING_INTEGER && row->most >= MAX_SEQUENCE;
  if ((value >= row->least && value <= row->most) || (length && value >= 0)) return true;
  char wanted[80];
  setting_describe(row, wanted, sizeof wanted);
  return FAIL_USAGE(error, "`%s` takes %s, not %g", row->name ? row->name : row->stored, wanted,
                    value);
}

static bool check_ids(IdList list, int32_t least, int vocabulary, const char *what, Error *error) {
  if (list.count > MOST_LIST) return FAIL(error, "more than %d %ss", MOST_LIST, what);
  for (int i = 0; i < list.count; i++)
    if (list.ids[i] < least || list.ids[i] >= vocabulary)
      return FAIL(error, "%s %d is outside the vocabulary of %d", what, list.ids[i], vocabulary);
  return true;
}

static bool check_sequences(IdList list, int vocabulary, const char *what, Error *error) {
  if (list.count && list.ids[list.count - 1] != -1)
    return FAIL(error, "the last sequence of %ss is not closed", what);
  return check_ids(list, -1, vocabulary, what, error);
}

static bool check_biases(const Settings *s, Error *error) {
  int count = 0;
  for (int i = 0; i < s->biased.count; i++) {
    if (s->biased.ids[i] >= 0) continue;
    if (i == 0 || s->biased.ids[i - 1] < 0) return FAIL(error, "a biased sequence is empty");
    count++;
  }
  for (int i = 0; i < s->biases.count; i++)
    if (!(fabsf(s->biases.values[i]) <= MOST_BIAS))
      return FAIL(error, "a bias must be from %g to %g", -MOST_BIAS, MOST_BIAS);
  return count == s->biases.count ||
         FAIL(error, "there are %d biases for %d sequences", s->biases.count, count);
}

static bool check_stops(Strings stops, Error *error) {
  if (stops.size > MOST_LIST) return FAIL_USAGE(error, "the stop strings are too long");
  FOR_STRINGS(stop, stops) {
    if (!*stop) return FAIL_USAGE(error, "a stop string cannot be empty");
  }
  return true;
}

static bool check_all_ids(const Settings *s, int vocabulary, Error *error) {
  if (s->end_ids.count > MAX_END_IDS || s->forced_last_ids.count > MAX_END_IDS)
    return FAIL(error, "more than %d end tokens", MAX_END_IDS);
  // Checkpoints do name end tokens that their vocabulary lacks; such a token just never comes.
  return check_ids(s->end_ids, 0, INT32_MAX, "end token", error) &&
         check_ids((IdList){&s->start_id, 1}, -1, vocabulary, "start token", error) &&
         check_ids((IdList){&s->forced_first_id, 1}, -1, vocabulary, "forced token", error) &&
         check_ids(s->forced_last_ids, 0, vocabulary, "forced token", error) &&
         check_ids(s->suppressed_ids, 0, vocabulary, "suppressed token", error) &&
         check_ids(s->first_suppressed_ids, 0, vocabulary, "suppressed token", error) &&
         check_ids(s->avoided_ids, 0, vocabulary, "avoided token", error) &&
         check_sequences(s->banned, vocabulary, "banned token", error) &&
         check_sequences(s->ban_ids, vocabulary, "banned token", error) &&
         check_sequences(s->biased, vocabulary, "biased token", error) && check_biases(s, error);
}

bool settings_check(const Settings *s, int vocabulary, Error *error) {
  for (int i = 0; i < SETTING_COUNT; i++)
    if (!check_range(&SETTINGS[i], s, error)) return false;
  if (s->sample && s->beams > 1)
    return FAIL_USAGE(error, "sampling needs `beam=1`, not %d", s->beams);
  if (s->sample && !(s->temperature >= FLT_MIN))
    return FAIL_USAGE(error, "sampling needs a `temperature` above 0");
  if (s->sample && s->unknown_filter)
    return FAIL(error,
                "xfrun does not implement the checkpoint's %.80s; `no_sample` does without it",
                s->unknown_filter);
  if (!s->sample && s->n_best > s->beams)
    return FAIL_USAGE(error,
                      "`n_best` must be from 1 to the beam width, %d, not %d, unless sampling",
                      s->beams, s->n_best);
  return check_stops(s->stops, error) && check_stops(s->stop_strings, error) &&
         check_all_ids(s, vocabulary, error);
}
