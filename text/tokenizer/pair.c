// Two texts as one input, as a reranker or an entailment model reads them.
#include "text/tokenizer/recipe.h"

#include <sys/param.h>

// The reference's "longest first": the longer text gives way until the two are alike, and an odd
// token goes to the one that was longer, or else to the second.
static void share_room(int room, int *first, int *second) {
  if (*first + *second <= room) return;
  int *shorter = *first > *second ? second : first, *longer = shorter == first ? second : first;
  *shorter = MIN(*shorter, room / 2);
  *longer = room - *shorter;
}

static bool append_text(Tokens *tokens, const Tokens *text, int kept, Error *error) {
  int start = text->cuts_left ? text->count - kept : 0;
  tokens->unknown += text->unknown;
  for (int i = start; i < start + kept; i++)
    if (!tokens_append(tokens, text->ids[i], error)) return false;
  return true;
}

static int count_own_tokens(const Template *template) {
  int count = 0;
  for (int i = 0; i < template->count; i++) count += template->slots[i] >= 0;
  return count;
}

static bool fill(const Template *template, const Tokens texts[2], int limit, bool keeps_second,
                 Tokens *tokens, int *dropped, Error *error) {
  int kept[2] = {texts[0].count, texts[1].count}, own = count_own_tokens(template);
  int total = kept[0] + kept[1] + own;
  if (total > limit && limit - own <= (keeps_second ? kept[1] : 1))
    return FAIL(error, "a limit of %d tokens leaves no room for both texts of a pair", limit);
  if (keeps_second)
    kept[0] = MIN(kept[0], limit - own - kept[1]);
  else
    share_room(limit - own, &kept[0], &kept[1]);
  *dropped = total - own - kept[0] - kept[1];
  bool ok = true;
  for (const int32_t *slot = template->slots; ok && slot < template->slots + template->count;
       slot++) {
    int which = *slot == SLOT_SECOND_TEXT;
    if (*slot == SLOT_SEGMENT)
      tokens->second_segment = tokens->count;
    else if (*slot >= 0)
      ok = tokens_append(tokens, *slot, error);
    else
      ok = append_text(tokens, &texts[which], kept[which], error);
  }
  return ok;
}

bool tokenizer_check_pairs(const Tokenizer *tokenizer, Error *error) {
  static const char ADVICE[] =
      "a weight file of format version 1 has none: convert the checkpoint "
      "again";
  const Template *template = &tokenizer->pair;
  if (!template->count)
    return FAIL(error, "the model's tokenizer has no template for a pair of texts (%s)", ADVICE);
  for (int i = 0; i < template->count; i++)
    if (template->slots[i] == SLOT_SEGMENT && !model_has_segments(tokenizer->model))
      return FAIL(error, "the model has no embedding for the second text of a pair (%s)", ADVICE);
  return true;
}

bool tokenizer_encode_pair(const Tokenizer *tokenizer, Slice first, Slice second, int limit,
                           bool keeps_second, Tokens *tokens, int *dropped, Error *error) {
  Tokens texts[2] = {0};
  EncodeOptions bare = {.role = TEXT_BARE};
  tokens_free(tokens);
  bool ok = tokenizer_check_pairs(tokenizer, error) &&
            tokenizer_encode(tokenizer, first.bytes, first.length, bare, &texts[0], error) &&
            tokenizer_encode(tokenizer, second.bytes, second.length, bare, &texts[1], error) &&
            fill(&tokenizer->pair, texts, limit, keeps_second, tokens, dropped, error);
  tokens_free(&texts[0]);
  tokens_free(&texts[1]);
  return ok;
}
