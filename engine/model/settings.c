#include "engine/model/settings.h"

#include <math.h>

SearchSettings search_defaults(void) {
  return (SearchSettings){.beams = 1,
                          .n_best = 1,
                          .length_penalty = 1,
                          .extra_length = -1,
                          .repetition_penalty = 1,
                          .top_k = 50,
                          .top_p = 1,
                          .temperature = 1,
                          .start_id = -1,
                          .forced_first_id = -1};
}

static bool check_ids(IdList list, int32_t least, int vocabulary, const char *what, Error *error) {
  for (int i = 0; i < list.count; i++)
    if (list.ids[i] < least || list.ids[i] >= vocabulary)
      return FAIL(error, "%s %d is outside the vocabulary of %d", what, list.ids[i], vocabulary);
  return true;
}

static bool check_all_ids(const SearchSettings *s, int vocabulary, Error *error) {
  if (s->end_ids.count > MAX_END_IDS || s->forced_last_ids.count > MAX_END_IDS)
    return FAIL(error, "more than %d end tokens", MAX_END_IDS);
  if (s->banned.count && s->banned.ids[s->banned.count - 1] != -1)
    return FAIL(error, "the last banned sequence is not closed");
  // Checkpoints do name end tokens that their vocabulary lacks; such a token just never comes.
  return check_ids(s->end_ids, 0, INT32_MAX, "end token", error) &&
         check_ids((IdList){&s->start_id, 1}, -1, vocabulary, "start token", error) &&
         check_ids((IdList){&s->forced_first_id, 1}, -1, vocabulary, "forced token", error) &&
         check_ids(s->forced_last_ids, 0, vocabulary, "forced token", error) &&
         check_ids(s->suppressed_ids, 0, vocabulary, "suppressed token", error) &&
         check_ids(s->first_suppressed_ids, 0, vocabulary, "suppressed token", error) &&
         check_ids(s->banned, -1, vocabulary, "banned token", error);
}

static bool positive(float value) { return isfinite(value) && value > 0; }

bool search_settings_check(const SearchSettings *s, int vocabulary, Error *error) {
  if (s->beams < 1 || s->beams > MAX_BEAMS)
    return FAIL_USAGE(error, "--beam must be from 1 to %d, not %d", MAX_BEAMS, s->beams);
  if (s->n_best < 1 || s->n_best > s->beams)
    return FAIL_USAGE(error, "--n-best must be from 1 to the beam width, %d, not %d", s->beams,
                      s->n_best);
  if (s->sample && s->beams > 1)
    return FAIL_USAGE(error, "sampling needs --beam 1, not %d", s->beams);
  if (!isfinite(s->length_penalty)) return FAIL_USAGE(error, "--length-penalty must be finite");
  if (!isfinite(s->diversity_penalty) || s->diversity_penalty < 0)
    return FAIL_USAGE(error, "--diversity-penalty must be 0 or more");
  if (s->min_tokens < 0 || s->max_tokens < 0 || s->min_length < 0 || s->max_length < 0)
    return FAIL_USAGE(error, "--min-tokens and --max-tokens cannot be negative");
  if (s->no_repeat_ngram < 0) return FAIL_USAGE(error, "--no-repeat-ngram cannot be negative");
  if (!positive(s->repetition_penalty))
    return FAIL_USAGE(error, "--repetition-penalty must be above 0");
  if (s->sample && s->top_k < 0) return FAIL_USAGE(error, "--top-k cannot be negative");
  if (s->sample && !(s->top_p >= 0 && s->top_p <= 1))
    return FAIL_USAGE(error, "--top-p must be from 0 to 1");
  if (s->sample && !positive(s->temperature))
    return FAIL_USAGE(error, "--temperature must be above 0");
  return check_all_ids(s, vocabulary, error);
}
