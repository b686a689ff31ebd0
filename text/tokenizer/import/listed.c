// A BPE tokenizer whose tokens and merges are given as lists, and not in files.
#include "text/tokenizer/import/draft.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  int32_t left, right, joined;
} Merge;

static int compare_merges(const void *a, const void *b, void *context) {
  const Merge *x = a, *y = b;
  const double *scores = context;
  if (scores[x->joined] != scores[y->joined]) return scores[x->joined] > scores[y->joined] ? -1 : 1;
  return x->joined != y->joined ? x->joined - y->joined : x->left - y->left;
}

// SentencePiece always makes the piece of the highest score next.
static bool derive_merges(Draft *draft, const double *scores) {
  if (!tables_derive_merges(draft)) return false;
  Merge *merges = (Merge *)draft->merges.bytes;
  size_t count = draft->merges.length / sizeof *merges;
  if (count) qsort_r(merges, count, sizeof *merges, compare_merges, (void *)scores);
  while (count && scores[merges[count - 1].joined] == -INFINITY) count--;
  draft->merges.length = count * sizeof *merges;
  return true;
}

bool listed_build(Draft *draft, const TokenList *list) {
  draft->file = json_incref(list->file);
  draft->config = json_incref(list->config);
  draft->merge_list = slice_of("[]");
  for (size_t id = 0; id < list->token_count; id++)
    if (!vocabulary_add_record(&draft->vocabulary, (int64_t)id, list->tokens[id], draft->error))
      return false;
  return draft_set(draft, "version", "i", RECIPE_VERSION) && tables_index(draft) &&
         (list->merges ? tables_add_merges(draft, list->merges, list->merge_count)
                       : derive_merges(draft, list->scores)) &&
         choice_follow_file(draft, true);
}
