#include "tasks/speech/ctc_text.h"

#include "base/list.h"

// Such a model writes no punctuation, so a segment ends at a pause, or when it is as long as a
// subtitle should be.
static const double SEGMENT_PAUSE = 0.5, LONGEST_SEGMENT = 7;

// Chinese characters and kana, with their punctuation.
static bool is_ideographic(const char *bytes) {
  int32_t c = utf8_character(bytes);
  return (c >= 0x2E80 && c < 0xA000) || (c >= 0xF900 && c < 0xFB00) ||
         (c >= 0x20000 && c < 0x40000);
}

static bool ends_in_ideograph(const Text *text, size_t end) {
  return is_ideographic(text->bytes + utf8_before(text->bytes, end));
}

bool ctc_write(Transcript *t, const Model *model, int32_t unit, bool opens, Error *error) {
  Text *text = &t->text;
  const char *name = model->labels[unit];
  bool spaced = text->length && text->bytes[text->length - 1] == ' ';
  if (opens && spaced) name += strspn(name, " ");
  if (opens && text->length && !spaced && *name != ' ' && !ends_in_ideograph(text, text->length) &&
      !text_add_string(text, " ", error))
    return false;
  return tokens_append(&t->ids, unit, error) && text_add_repaired(text, slice_of(name), error);
}

bool ctc_time(Transcript *t, TimedText unit, Error *error) {
  const char *bytes = t->text.bytes;
  while (unit.first < unit.last && bytes[unit.first] == ' ') unit.first++;
  if (unit.first == unit.last) return true;
  TimedText *word = t->word_count ? &t->words[t->word_count - 1] : NULL;
  if (!word || word->last != unit.first || is_ideographic(bytes + unit.first) ||
      ends_in_ideograph(&t->text, word->last))
    return LIST_APPEND(t->words, t->word_count, &unit, error);
  word->end = unit.end;
  word->last = unit.last;
  return true;
}

// The words [first, end) are split at their longest pause until they are short enough. A split near
// the middle is preferred, which also bounds the depth.
static bool add_segments(Transcript *t, int first, int end, Error *error) {
  const TimedText *w = t->words;
  TimedText whole = {w[first].start, w[end - 1].end, w[first].first, w[end - 1].last};
  if (end - first == 1 || whole.end - whole.start <= LONGEST_SEGMENT)
    return LIST_APPEND(t->segments, t->segment_count, &whole, error);
  int margin = (end - first + 3) / 4, split = first + margin;
  for (int i = split; i <= end - margin; i++)
    if (w[i].start - w[i - 1].end > w[split].start - w[split - 1].end) split = i;
  return add_segments(t, first, split, error) && add_segments(t, split, end, error);
}

bool ctc_make_segments(Transcript *t, Error *error) {
  for (int first = 0, end = 1; end <= t->word_count; end++) {
    if (end < t->word_count && t->words[end].start - t->words[end - 1].end < SEGMENT_PAUSE)
      continue;
    if (!add_segments(t, first, end, error)) return false;
    first = end;
  }
  return true;
}
