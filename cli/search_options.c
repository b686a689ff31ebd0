#include "cli/search_options.h"

static bool apply_sampling(const Options *options, SearchSettings *search, Error *error) {
  bool asked = options->sample;
  if (OPTION_GIVEN(options, top_k)) asked = true, search->top_k = options->top_k;
  if (OPTION_GIVEN(options, top_p)) asked = true, search->top_p = options->top_p;
  if (OPTION_GIVEN(options, temperature)) asked = true, search->temperature = options->temperature;
  if (asked && options->no_sample)
    return FAIL_USAGE(error,
                      "--no-sample contradicts --sample, --top-k, --top-p and --temperature");
  if (asked) {
    search->sample = true;
    search->beams = 1;
  } else if (options->no_sample || options->beam) {
    search->sample = false;
  }
  if (options->beam) search->beams = options->beam;
  return true;
}

static bool apply_beam_rule(const Options *options, SearchSettings *search, Error *error) {
  if (options->beam_rule)
    search->beam_rule =
        option_is(options->beam_rule, "lightseq") ? BEAM_LIGHTSEQ : BEAM_TRANSFORMERS;
  bool length = OPTION_GIVEN(options, length_penalty);
  bool diversity = OPTION_GIVEN(options, diversity_penalty);
  if (search->beam_rule == BEAM_LIGHTSEQ_GREEDY && (length || diversity))
    return FAIL_USAGE(error,
                      "this file's topk_greedy search has no --%s-penalty; choose a --beam-rule",
                      length ? "length" : "diversity");
  if (length) search->length_penalty = options->length_penalty;
  if (diversity) search->diversity_penalty = options->diversity_penalty;
  if (!options->early_stopping) return true;
  if (search->beam_rule != BEAM_TRANSFORMERS)
    return FAIL_USAGE(
        error, "the lightseq beam rule has no --early-stopping; --beam-rule transformers has");
  search->early_stopping = EARLY_STOPPING_FALSE;
  if (option_is(options->early_stopping, "true")) search->early_stopping = EARLY_STOPPING_TRUE;
  if (option_is(options->early_stopping, "never")) search->early_stopping = EARLY_STOPPING_NEVER;
  return true;
}

// A few bytes in a weight file must not be able to ask for hours of work. The user still can.
static void cap_stored_lengths(SearchSettings *search) {
  enum { MOST = 4096 };
  int *lengths[] = {&search->min_tokens, &search->max_tokens, &search->min_length,
                    &search->max_length, &search->extra_length};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
    if (*lengths[i] > MOST) *lengths[i] = MOST;
}

static bool apply_lengths(const Options *options, SearchSettings *search, Error *error) {
  cap_stored_lengths(search);
  if (options->max_tokens && options->min_tokens > options->max_tokens)
    return FAIL_USAGE(error, "--min-tokens %d is above --max-tokens %d", options->min_tokens,
                      options->max_tokens);
  if (options->max_tokens) search->max_tokens = options->max_tokens;
  if (OPTION_GIVEN(options, min_tokens)) {
    search->min_tokens = options->min_tokens;
    search->min_length = 0;
  }
  return true;
}

bool search_options_apply(const Options *options, int vocabulary, SearchSettings *search,
                          Error *error) {
  // A line has one result unless the user asks for more, whatever the checkpoint says.
  search->n_best = options->n_best ? options->n_best : 1;
  if (OPTION_GIVEN(options, no_repeat_ngram)) search->no_repeat_ngram = options->no_repeat_ngram;
  if (OPTION_GIVEN(options, repetition_penalty))
    search->repetition_penalty = options->repetition_penalty;
  return apply_sampling(options, search, error) && apply_beam_rule(options, search, error) &&
         apply_lengths(options, search, error) && search_settings_check(search, vocabulary, error);
}
