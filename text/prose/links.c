#include "text/prose/links.h"

#include "base/list.h"

#include <stdlib.h>
#include <sys/param.h>

enum { REACH = 256 };  // tokens by which a word may move in its sentence

// A stray token inside a stretch costs less than one that belongs to it gains.
static const float STRAY_COST = 0.6F;

// Links are in the source's order from sentence to sentence, so this lands in the right one.
static int find_near(const WordLinks *links, size_t at) {
  int low = 0;
  LIST_SKIP(low, links->count, links->items[middle].source_start < at);
  return low;
}

WordLink links_follow(const WordLinks *links, size_t start, size_t end) {
  WordLink best = {start, end}, run = best;
  int last = MIN(find_near(links, end) + REACH, links->count);
  for (int i = MAX(find_near(links, start) - REACH, 0); i < last; i++) {
    const WordLink *link = &links->items[i];
    bool inside = link->source_start < end && link->source_end > start;
    if (run.weight <= 0) run = (WordLink){start, end, link->target_start};
    run.target_end = link->target_end;
    run.weight += inside ? link->weight : -STRAY_COST * link->weight;
    if (run.weight > best.weight) best = run;
  }
  return best;
}

typedef struct {
  size_t *starts;
  int count;
} Words;

static bool find_words(Slice text, Words *words, Error *error) {
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at]))
    if (!utf8_is_space(character_at(text, at)) &&
        (!at || utf8_is_space(character_before(text, at))) &&
        !LIST_APPEND(words->starts, words->count, &at, error))
      return false;
  return true;
}

static int32_t word_around(const Words *words, size_t at) {
  int low = 0;
  LIST_SKIP(low, words->count - 1, words->starts[middle + 1] <= at);
  return low;
}

// Each run of links to one source word casts its weight, and the heaviest wins. Punctuation
// counts only for want of letters.
static int32_t vote(const Words *source, Slice target, const WordLink *first, const WordLink *end) {
  int32_t best = 0, last = -1;
  float most = -1, run = 0;
  for (const WordLink *link = first; link < end; link++) {
    int32_t word = word_around(source, link->source_start);
    bool is_sign = !character_is_in(character_at(target, link->target_start), UTF8PROC_CATEGORY_LU,
                                    UTF8PROC_CATEGORY_NO);
    run = (word == last ? run : 0) + (is_sign ? 1e-3F : 1) * link->weight;
    last = word;
    if (run > most) most = run, best = word;
  }
  return best;
}

bool links_of_words(const WordLinks *links, Slice source, Slice target, WordPair *pair,
                    void *context, Error *error) {
  Words from = {0}, to = {0};
  bool ok = find_words(source, &from, error) && find_words(target, &to, error);
  for (int first = 0, end; ok && first < links->count; first = end) {
    int32_t word = word_around(&to, links->items[first].target_start);
    for (end = first + 1;
         end < links->count && word_around(&to, links->items[end].target_start) == word;)
      end++;
    pair(context, vote(&from, target, links->items + first, links->items + end), word);
  }
  free(from.starts);
  free(to.starts);
  return ok;
}
