#include "text/prose/checks.h"

#include "text/prose/characters.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

// Beyond these a text is hardly a sentence, and comparing all with all would grow too fast.
enum { MOST_NUMBERS = 64, MOST_WORDS_COMPARED = 64 };

const char *doubt_message(Doubt doubt) {
  switch (doubt) {
  case DOUBT_SPAN:
    return "the model did not keep a protected span, so it was put in beside the translated "
           "words; the sentence may read badly";
  case DOUBT_TERM: return "a term of the glossary is missing";
  case DOUBT_DIGITS: return "a number differs from the source";
  case DOUBT_LOOP: return "the translation repeats itself";
  case DOUBT_COPY: return "the translation is a copy of the source";
  case DOUBT_SHORT: return "the translation is far shorter than the source";
  }
  return "";
}

static size_t digits_end(Slice text, size_t at) {
  while (at < text.length && isdigit((uint8_t)text.bytes[at])) at++;
  return at;
}

Protected checks_next_number(Slice text, size_t at) {
  while (at < text.length && !isdigit((uint8_t)text.bytes[at])) at++;
  size_t end = digits_end(text, at);
  while (end < text.length) {
    int32_t mark = character_at(text, end);
    size_t next = end + utf8_size(text.bytes[end]), digits = digits_end(text, next) - next;
    if (!(digits && (mark == '.' || mark == ',' || mark == ':')) &&
        !(digits == 3 && (utf8_is_space(mark) || mark == '\'')))
      break;
    end = next + digits;
  }
  return (Protected){at, end, PROTECT_WORD, -1};
}

// A number is its digits, as languages differ in their separators. Its groups count too, since the
// parts of a date change places. Long ones wrap around, and are still told apart.
typedef struct {
  uint64_t wholes[MOST_NUMBERS], groups[MOST_NUMBERS];
  int first_group[MOST_NUMBERS + 1], count;
} Numbers;

static bool read_numbers(Slice text, Numbers *all) {
  int groups = all->count = all->first_group[0] = 0;
  for (Protected n = checks_next_number(text, 0); n.start < n.end;
       n = checks_next_number(text, n.end)) {
    uint64_t whole = 0;
    for (size_t at = n.start; at < n.end; at++) {
      if (!isdigit((uint8_t)text.bytes[at])) continue;
      if (!groups || at == n.start || !isdigit((uint8_t)text.bytes[at - 1])) {
        if (groups == MOST_NUMBERS) return false;
        all->groups[groups++] = 0;
      }
      whole = 10 * whole + (uint64_t)(text.bytes[at] - '0');
      all->groups[groups - 1] = 10 * all->groups[groups - 1] + (uint64_t)(text.bytes[at] - '0');
    }
    all->wholes[all->count++] = whole;
    all->first_group[all->count] = groups;
  }
  return true;
}

// "3 pm" is "15 Uhr", and "the 1990s" may be "die 90er".
static bool has_value(const Numbers *all, uint64_t value, bool may_be_hour) {
  for (int i = 0; i < all->count; i++)
    if (all->wholes[i] == value) return true;
  for (int i = 0; i < all->first_group[all->count]; i++) {
    uint64_t low = MIN(all->groups[i], value), high = MAX(all->groups[i], value);
    if (low == high || (may_be_hour && high <= 24 && high - low == 12) ||
        (low % 10 == 0 && (high - low == 1900 || high - low == 2000)))
      return true;
  }
  return false;
}

static bool has_number(const Numbers *all, const Numbers *other, int index) {
  bool has_groups = true;
  for (int i = other->first_group[index]; i < other->first_group[index + 1]; i++)
    has_groups &=
        !other->groups[i] || has_value(all, other->groups[i], i == other->first_group[index]);
  return has_groups || has_value(all, other->wholes[index], false);
}

// Other digits, and counting in ten thousands, change a number rightly.
static bool counts_otherwise(Slice text) {
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at])) {
    int32_t c = character_at(text, at);
    if (c > 127 && (character_is_in(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND) || c == U'万' ||
                    c == U'萬' || c == U'億' || c == U'亿' || c == U'만' || c == U'억'))
      return true;
  }
  return false;
}

// A small number that is missing may have been spelt out, unless another has come in its place.
static bool changes_digits(Slice source, Slice translation) {
  Numbers given, written;
  if (!read_numbers(source, &given) || !given.count || !read_numbers(translation, &written))
    return false;
  bool invented = false, changed = false;
  for (int i = 0; i < written.count; i++) invented |= !has_number(&given, &written, i);
  for (int i = 0; i < given.count; i++)
    changed |= !has_number(&written, &given, i) && (invented || given.wholes[i] > 100);
  return changed && !counts_otherwise(source) && !counts_otherwise(translation);
}

// The same bytes four times in a row.
static bool repeats(Slice text) {
  enum { LONGEST_PERIOD = 160, SHORTEST_RUN = 24 };
  for (size_t period = 1; period <= LONGEST_PERIOD; period++)
    for (size_t at = period, run = 0; at < text.length; at++) {
      run = text.bytes[at] == text.bytes[at - period] ? run + 1 : 0;
      if (run >= MAX(3 * period, (size_t)SHORTEST_RUN)) return true;
    }
  return false;
}

bool checks_is_shouted(Slice text) {
  int words = 0, run = 0;
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at])) {
    if (character_is_small(character_at(text, at))) return false;
    run = character_is_capital(character_at(text, at)) ? run + 1 : 0;
    words += run == 2;
  }
  return words >= 2;
}

// Only a word that is all letters counts, which leaves out addresses and code.
static bool is_plain_word(Slice word, bool *small) {
  while (word.length && byte_is_one_of(word.bytes[word.length - 1], ".,;:!?")) word.length--;
  for (size_t at = 0; at < word.length; at += utf8_size(word.bytes[at]))
    if (!character_is_in(character_at(word, at), UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_ME))
      return false;
  *small = character_is_small(character_at(word, 0));
  return word.length > 2;
}

// Names are rightly copied, so it takes words in small letters, or else nothing but capitals.
static bool copies(Slice source, Slice translation) {
  int words = 0, small_words = 0, missing = 0;
  for (size_t at = 0, end; at < source.length && words < MOST_WORDS_COMPARED; at = end + 1) {
    const char *space = memchr(source.bytes + at, ' ', source.length - at);
    end = space ? (size_t)(space - source.bytes) : source.length;
    bool small;
    if (!is_plain_word(slice_part(source, at, end), &small)) continue;
    bool found = memmem(translation.bytes, translation.length, source.bytes + at, end - at);
    words++, small_words += small && found, missing += !found;
    if (missing > 3 + words / 2) return false;
  }
  if (checks_is_shouted(source)) return words >= 2 && 2 * missing <= words;
  return small_words >= 3 && 8 * missing <= words;
}

// A Chinese, Japanese or Korean character says about as much as three letters.
static double breadth(Slice text) {
  size_t sum = 0;
  for (size_t at = 0; at < text.length; at++) {
    uint8_t byte = (uint8_t)text.bytes[at];
    sum += byte >= 0xE3 && byte <= 0xED ? 3 : !utf8_continues((char)byte);
  }
  return (double)sum;
}

unsigned checks_judge(Slice source, Slice translation, bool whole, double least_share) {
  enum { SHORTEST_JUDGED = 40 };
  double given = breadth(source), written = breadth(translation);
  unsigned doubts = 0;
  if ((!whole || written > 1.5 * given + 10) && repeats(translation) && !repeats(source))
    doubts |= DOUBT_LOOP;
  if (!whole) return doubts;
  if (changes_digits(source, translation)) doubts |= DOUBT_DIGITS;
  if (copies(source, translation)) doubts |= DOUBT_COPY;
  if (!written || (given >= SHORTEST_JUDGED && written < least_share * given))
    doubts |= DOUBT_SHORT;
  return doubts;
}
