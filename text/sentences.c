// A missed sentence end costs a translation little and a false one breaks a sentence in two, so
// in doubt there is no cut.
#include "text/sentences.h"

#include "base/word_list.h"

#include <stdlib.h>
#include <utf8proc.h>

static const char ABBREVIATIONS[] =
    // English
    " Mr Mrs Ms Messrs Dr Prof Rev Fr Hon Pres Gov Sen Rep Gen Col Maj Capt Lt Sgt Cpl Adm Cmdr"
    " Supt Insp Det St Mt Ft Jr Sr Inc Ltd Co Corp Bros Dept Univ Ave Blvd Rd vs cf viz approx al"
    " Jan Feb Aug Sep Sept Oct Nov Dec"
    // German, Dutch
    " Hr Hrn Dipl Ing Mag Str Mio Mrd Tel bzw ca vgl ggf evtl inkl exkl zzgl bspw sog geb gest bzgl"
    " Okt Dez dhr mevr drs ir bijv"
    // French, Spanish, Portuguese, Italian
    " MM Mme Mlle Mgr Ste av bd env Sra Srta Dra Ud Uds Vd Lic Avda ej Sig Dott Avv"
    // Russian, Polish, Czech
    " ул пр им проф акад тыс млн млрд руб напр см гг ul np tzw tj prof dr mgr např tzv ";
static const char BEFORE_NUMBERS[] =
    " No Nos no Nr Art art Fig Figs fig Eq Vol vol Ch ch Sec Sect Tab pp op Op Abs Abb Kap Bd"
    " Mar Apr Jun Jul est ext pág núm стр рис ";
// After these, "U.S." or "Inc." has ended a sentence too.
static const char OPENERS[] =
    " The This That These Those There It He She They We You But However In If When What Why How"
    " Der Die Das Er Sie Es Wir Ich Aber Doch Il Elle Nous Mais ";
// Titles are followed by a name whatever it looks like.
static const char TITLES[] = " Mr Mrs Ms Dr Prof vs cf viz e.g i.e bzw vgl ";
// German writes an ordinal with a full stop: "am 3. Mai", "der 2. Platz".
static const char BEFORE_ORDINALS[] =
    " der die das dem den des am im vom zum zur beim ins Der Die Das Am Im Vom Zum Beim"
    " sein seine seinem seinen seiner ihr ihre ihrem ihren ihrer ";
static const char AFTER_ORDINALS[] =
    " Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
    " Jahrhundert Jahrhunderts ";

// Before a word in small letters, a full stop ends a sentence only after a long word that is not
// one of these, or after one of the short ones below.
static const char SMALL_ABBREVIATIONS[] =
    " etc usw incl excl dept govt misc resp abbr appt asst assn corp prof temp univ esp avg max min"
    " mins secs tbsp tsp lbs anal ital engl franz allg insb einschl entspr ggfs mind tägl ";
static const char SHORT_ENDINGS[] =
    " it is be do go me us up on in to so too you him her now out off all day yet way new one two"
    " see can are was not ok OK ist mir dir uns sie auf aus ein ";

// Sets of characters. Wide stops and commas need no space after them.
static const char STOPS[] = ".!?…‼⁇⁈⁉؟۔।॥։።။។";
static const char WIDE_STOPS[] = "。！？｡．";
static const char PAUSES[] = ",;:،؛、，；：";
static const char QUOTING_PARTICLES[] = "とっ";  // Japanese goes on after a quoted sentence

enum { LONGEST_WORD = 24 };  // bytes of a word worth looking up

static bool is_one_of(const char *set, Slice text, size_t at) {
  return at < text.length && memmem(set, strlen(set), text.bytes + at, utf8_size(text.bytes[at]));
}

static size_t after(Slice text, size_t at) { return at + utf8_size(text.bytes[at]); }

static bool in_categories(Slice text, size_t at, utf8proc_category_t first,
                          utf8proc_category_t last) {
  if (at >= text.length) return false;
  utf8proc_category_t category = utf8proc_category(utf8_character(text.bytes + at));
  return category >= first && category <= last;
}

static bool is_space(Slice text, size_t at) {
  return at < text.length && utf8_is_space(utf8_character(text.bytes + at));
}

static bool is_digit(Slice text, size_t at) {
  return in_categories(text, at, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

static bool is_word_part(Slice text, size_t at) {
  return in_categories(text, at, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_ND);
}

// Brackets and quotation marks. Which way a mark faces depends on the language.
static bool is_enclosing(Slice text, size_t at) {
  return in_categories(text, at, UTF8PROC_CATEGORY_PS, UTF8PROC_CATEGORY_PF) ||
         is_one_of("\"'", text, at);
}

static bool is_closing(Slice text, size_t at, bool wide) {
  if (wide)
    return in_categories(text, at, UTF8PROC_CATEGORY_PE, UTF8PROC_CATEGORY_PE) ||
           is_one_of("”’", text, at);
  return is_enclosing(text, at);
}

static size_t skip(Slice text, size_t at, bool (*test)(Slice, size_t)) {
  while (test(text, at)) at = after(text, at);
  return at;
}

// The word that ends at `end`, with any full stops inside it. A long one is cut short.
static Slice word_before(Slice text, size_t end) {
  size_t start = end;
  while (start > 0 && end - start <= LONGEST_WORD) {
    size_t previous = utf8_before(text.bytes, start);
    if (!is_word_part(text, previous) && text.bytes[previous] != '.') break;
    start = previous;
  }
  return (Slice){text.bytes + start, end - start};
}

// An initial, or letters with stops between them: "J", "U.S", "Ph.D".
static bool is_initials(Slice word) {
  size_t last = word.length;
  while (last > 0 && word.bytes[last - 1] != '.') last--;
  size_t letters = utf8_count((Slice){word.bytes + last, word.length - last});
  return in_categories(word, last, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT) && letters == 1;
}

static bool is_ordinal(Slice sentence, Slice word, Slice next) {
  if (!word.length || word.length > 3 || skip(word, 0, is_digit) < word.length) return false;
  size_t start = (size_t)(word.bytes - sentence.bytes);
  if (start == 0) return true;  // the number of an item in a list
  return is_listed_exactly(next, AFTER_ORDINALS) ||
         (sentence.bytes[start - 1] == ' ' &&
          is_listed_exactly(word_before(sentence, start - 1), BEFORE_ORDINALS));
}

// Whether the full stop at `stop` belongs to its word. The next word starts at `next_start`.
static bool abbreviates(Slice sentence, size_t stop, size_t next_start) {
  Slice word = word_before(sentence, stop);
  size_t next_end = skip(sentence, next_start, is_word_part);
  Slice next = {sentence.bytes + next_start, next_end - next_start};
  if (is_listed_exactly(word, TITLES) || is_ordinal(sentence, word, next)) return true;
  if (is_listed_exactly(word, BEFORE_NUMBERS)) return is_digit(sentence, next_start);
  return (is_listed_exactly(word, ABBREVIATIONS) || is_initials(word)) &&
         !is_listed_exactly(next, OPENERS);
}

// People type sentences without a capital, and names such as "iPhone" have none.
static bool ends_before_small_letter(Slice text, size_t stop, size_t end) {
  if (end != stop + 1) return false;  // "Really?" he said. Well... maybe.
  Slice word = word_before(text, stop);
  bool started_small = in_categories(text, 0, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
  bool is_name = !in_categories(word, 0, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
  if (text.bytes[stop] != '.') return started_small || !is_name;  // Yahoo! is
  if (is_listed_exactly(word, SHORT_ENDINGS)) return true;
  return utf8_count(word) >= 4 && !memchr(word.bytes, '.', word.length) && !is_digit(word, 0) &&
         !is_listed_exactly(word, ABBREVIATIONS) && !is_listed_exactly(word, BEFORE_NUMBERS) &&
         !is_listed_exactly(word, SMALL_ABBREVIATIONS);
}

// Past a face such as ":)" or ";-D", or `at` if there is none.
static size_t skip_face(Slice text, size_t at) {
  if (!is_one_of(":;", text, at)) return at;
  size_t mouth = at + 1 + is_one_of("-", text, at + 1);
  bool found =
      is_one_of("()DPp/", text, mouth) && (mouth + 1 == text.length || is_space(text, mouth + 1));
  return found ? mouth + 1 : at;
}

// Judges the stop at `stop`, and sets `*end` past it and the stops and marks that go with it.
static bool ends_sentence(Slice text, size_t stop, size_t *end) {
  bool wide = false;
  for (*end = stop; is_one_of(STOPS, text, *end) || is_one_of(WIDE_STOPS, text, *end);) {
    wide = wide || is_one_of(WIDE_STOPS, text, *end);
    *end = after(text, *end);
  }
  size_t stops_end = *end;
  while (is_closing(text, *end, wide)) *end = after(text, *end);
  size_t next = skip(text, *end, is_space);
  if (is_one_of("»", text, next) && !is_word_part(text, after(text, next))) {  // French spacing
    *end = after(text, next);
    next = skip(text, *end, is_space);
  }
  if (skip_face(text, next) > next) {
    *end = skip_face(text, next);
    return true;
  }
  if (is_one_of(PAUSES, text, next) || is_one_of(STOPS, text, next)) return false;
  if (wide) {
    bool decimal = is_one_of("．", text, stop) && is_digit(text, stops_end);
    return !decimal && !(*end > stops_end && is_one_of(QUOTING_PARTICLES, text, next));
  }
  if (next == *end) return false;
  next = skip(text, next, is_enclosing);
  if (in_categories(text, next, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL))
    return ends_before_small_letter(text, stop, *end);
  return !(text.bytes[stop] == '.' && *end == stop + 1 && abbreviates(text, stop, next));
}

static size_t first_sentence_end(Slice text) {
  for (size_t at = 0; at < text.length;) {
    char byte = text.bytes[at];
    if ((uint8_t)byte < 0x80 && byte != '.' && byte != '!' && byte != '?')
      at++;
    else if (!is_one_of(STOPS, text, at) && !is_one_of(WIDE_STOPS, text, at))
      at = after(text, at);
    else if (ends_sentence(text, at, &at))
      return at;
  }
  return text.length;
}

// How good a place this is to cut a sentence: at a pause near the middle, at a space, between
// letters, or between a letter and its mark.
static int cut_quality(Slice text, size_t at) {
  size_t previous = utf8_before(text.bytes, at);
  bool central = at > text.length / 4 && at < text.length - text.length / 4;
  bool gap = is_space(text, at), wide = utf8_size(text.bytes[previous]) == 3;
  if (central && (gap || wide) && is_one_of(PAUSES, text, previous)) return 4;
  if (gap) return 3;
  return in_categories(text, at, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) ? 1 : 2;
}

// Of the best places, the nearest to the middle; 0 for a single character.
static size_t find_cut(Slice text) {
  size_t middle = text.length / 2, best = 0;
  int best_quality = 0;
  for (size_t at = after(text, 0); at < text.length; at = after(text, at)) {
    int quality = cut_quality(text, at);
    bool nearer = at <= middle || (best < middle && at - middle < middle - best);
    if (quality > best_quality || (quality == best_quality && nearer)) {
      best = at;
      best_quality = quality;
    }
  }
  return best;
}

typedef struct {
  const char *line;
  SentenceFits fits;
  void *context;
  Text sentences;
  Error *error;
} Splitter;

// Each cut halves the text, or leaves a part that the next cut halves, so this goes log n deep.
static bool add_sentence(Splitter *splitter, Slice text) {  // NOLINT(misc-no-recursion)
  text = utf8_trim(text);
  if (!text.length) return true;
  bool fits = !splitter->fits || splitter->fits(splitter->context, text.bytes, text.length);
  size_t cut = fits ? 0 : find_cut(text);
  if (cut)
    return add_sentence(splitter, (Slice){text.bytes, cut}) &&
           add_sentence(splitter, (Slice){text.bytes + cut, text.length - cut});
  Sentence sentence = {(size_t)(text.bytes - splitter->line), text.length};
  return text_add(&splitter->sentences, &sentence, sizeof sentence, splitter->error);
}

bool sentences_split(const char *text, size_t length, SentenceFits fits, void *context,
                     Sentence **sentences, int *count, Error *error) {
  Splitter splitter = {text, fits, context, {0}, error};
  Slice rest = {text, length};
  bool ok = (length <= INT32_MAX && utf8_is_valid(rest)) ||
            FAIL(error, "the text is not UTF-8, or is longer than 2 GiB");
  while (ok && rest.length) {
    rest = utf8_trim(rest);
    size_t end = first_sentence_end(rest);
    ok = add_sentence(&splitter, (Slice){rest.bytes, end});
    rest = (Slice){rest.bytes + end, rest.length - end};
  }
  if (!ok) free(splitter.sentences.bytes);
  *sentences = ok ? (Sentence *)splitter.sentences.bytes : NULL;
  *count = ok ? (int)(splitter.sentences.length / sizeof(Sentence)) : 0;
  return ok;
}

// Chinese and Japanese, with their punctuation. Korean is written with spaces.
static bool needs_no_space(const char *bytes, size_t length) {
  int32_t character = -1;
  utf8proc_iterate((const uint8_t *)bytes, (utf8proc_ssize_t)length, &character);
  return (character >= 0x2E80 && character <= 0x312F) ||
         (character >= 0x3190 && character <= 0x9FFF) ||
         (character >= 0xF900 && character <= 0xFAFF) ||
         (character >= 0xFF00 && character <= 0xFF9F) ||
         (character >= 0x20000 && character <= 0x3FFFF);
}

const char *sentences_joint(const char *left, size_t left_length, const char *right,
                            size_t right_length) {
  if (!left_length || !right_length) return "";
  size_t last = utf8_before(left, left_length);
  bool tight = needs_no_space(left + last, left_length - last);
  // Models often end a Chinese sentence with a narrow mark, so one more character may decide.
  if (!tight && last > 0 && needs_no_space(right, right_length)) {
    size_t before = utf8_before(left, last);
    tight = needs_no_space(left + before, last - before);
  }
  return tight ? "" : " ";
}
