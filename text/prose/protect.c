#include "text/prose/protect.h"

#include "base/list.h"
#include "base/word_list.h"
#include "text/prose/characters.h"
#include "text/tokenizer/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

// Every repeat is bounded, or stops at the character that starts the next try, so that no text
// takes time in the square of its length.
#define ATTRIBUTE "[A-Za-z_:@][\\w:.-]{0,64}+"
#define VALUE "\\s*+=\\s*+(?:\"[^\"]{0,4096}+\"|'[^']{0,4096}+'|[^\\s\"'<>]{1,4096}+)"
#define SWITCH "(?:async|checked|controls|defer|disabled|download|hidden|open|required|selected)\\b"
// An address does not take the full stop or the bracket that follows it.
#define NOT_ADDRESS "\\s<>\"`()\\[\\]“”«»\\x{3000}-\\x{303F}\\x{FF00}-\\x{FF65}"
#define ADDRESS_STOPS ".,;:!?'’*"
#define ADDRESS_PART "[^" NOT_ADDRESS ADDRESS_STOPS "]"
#define ADDRESS_REST \
  "(?:[" ADDRESS_STOPS "]{0,8}+" ADDRESS_PART "++|\\([^" NOT_ADDRESS "]{0,256}+\\))*+"
#define ASCII_WORD "[A-Za-z0-9_]"
#define ICU_CASE "\\s{0,32}+(?:=\\d{1,9}+|\\w{1,64}+)\\s{0,8}+\\{(?:#(?=\\s))?"
// Of domains and files. None is a word that might begin a sentence typed without its space.
#define ENDINGS                                                                                   \
  "com|org|net|edu|gov|io|dev|app|ai|eu|uk|fr|ch|nl|ru|cn|jp|de|txt|md|pdf|docx?|xlsx?|pptx?|csv" \
  "|json|ya?ml|toml|xml|html?|css|js|ts|py|sh|cpp|exe|dll|zip|gz|png|jpe?g|gif|svg|mp[34]|log|ini"

static const char BUILTIN[] =
    // Code in backticks, but not ``quotes''.
    "(?<!`)(`{1,3}+)(?!`)(?:[^`\\n']++|'(?!')|''(?=[^\\s`]{0,64}+`))++\\1(?!`)"
    "|(?<!`)```[^`]++```"
    // What lies around the cases of an ICU message
    "|\\{\\w{1,64}+, ?(?:plural|selectordinal|select),(?: ?offset:\\d{1,9}+)?" ICU_CASE
    "|\\}" ICU_CASE
    "|\\}\\s{0,32}+\\}"
    // {name}, {{n}}, ${x}, %{x}, {% tag %}, $NAME, %NAME%
    "|[$%#]?\\{\\{\\{?[^{}\\n]{0,256}+\\}\\}\\}?|\\{%[^{}\\n]{0,256}%\\}"
    "|[$%#]?\\{(?:[\\w.$@#-]{0,64}+(?:\\[[^\\]\\n]{1,64}+\\])?(?:[:!,][^{}\\n]{0,64}+)?"
    "| [\\w.$-]{1,64}+ )\\}"
    "|(?<![\\w$])\\$[A-Za-z_]" ASCII_WORD
    "{1,64}+|%[A-Z][A-Z0-9_]{1,64}+%"
    // printf's. A space is a flag too, but "5% during" is far more common.
    "|%%|(?:(?<!\\d)%(?:\\d{1,2}\\$)?|%\\([\\w.-]{1,64}+\\))[-+#0']{0,4}(?:\\d{1,3}|\\*)?"
    "(?:\\.(?:\\d{1,3}|\\*))?(?:hh?|ll?|[zjtL])?[diouxXeEfFgGcspr@]|(?<![\\d%])%\\d{1,2}+(?!\\d)"
    // Tags. "a<b and c>d" is none, as it has no attribute with a value.
    "|</?(?:[A-Za-z][\\w:.-]{0,64}+|\\d{1,2}+(?=/?>))"
    "(?:(?:\\s++" ATTRIBUTE "){0,8}?\\s++(?:" ATTRIBUTE VALUE "|" SWITCH
    ")"
    "(?:\\s++" ATTRIBUTE "(?:" VALUE
    ")?)*+)?\\s*+/?>"
    "|<!--[^<>]{0,4096}-->|<\\|\\w{1,64}+\\|>|&(?:[a-z]{2,8}+|#\\d{1,7}+|#[xX][[:xdigit:]]{1,6}+);"
    // URLs and mail addresses
    "|(?<!" ASCII_WORD
    ")(?:[A-Za-z][A-Za-z0-9+]{1,15}+://|www\\.|mailto:)" ADDRESS_PART ADDRESS_REST
    "|(?<![A-Za-z0-9_.+-])[A-Za-z0-9_.+-]{1,64}+@[A-Za-z0-9-]{1,63}+(?:\\.[A-Za-z0-9-]{1,63}+){1,8}"
    "|(?<![\\w.@/\\\\-])(?:[\\w-]{1,63}+\\.){1,8}(?:" ENDINGS
    ")(?![\\w@-])(?:(?=[/.]\\w)" ADDRESS_REST
    ")?"
    // Paths, escapes such as \n written out, and a terminal's colours
    "|(?<![\\w\\\\])(?:[A-Za-z]:|\\\\|\\.\\.?)\\\\(?!n(?![a-z]))" ADDRESS_REST
    "(?:(?: [\\w()]{1,32}+){1,3}+\\\\(?!n(?![a-z]))" ADDRESS_REST
    ")*+"
    "|(?<![\\w/.:<])(?:(?:~|\\.\\.?)|/[A-Za-z0-9_.-]{1,255}+)(?:/\\.{0,2}+[A-Za-z0-9_-]++"
    "(?:\\.[A-Za-z0-9_-]++)*+)++/?"
    "|\\\\[nrt](?![a-z]{0,64}+\\\\[^nrt])"
    "|(?<![\\w\\\\])\\w{1,64}+\\\\(?![nrt])\\w" ADDRESS_REST "|\\x1B\\[[0-9;]{0,32}+[A-Za-z]";

// Each match of BUILTIN has one of these, or a full stop before a small letter, or "www.". Most
// text has none, and is spared the search.
static const bool TELLING[256] = {
    ['`'] = true, ['{'] = true, ['}'] = true, ['$'] = true, ['%'] = true, ['<'] = true,
    ['&'] = true, ['/'] = true, ['@'] = true, [27] = true,  ['\\'] = true};

static const char BLOCK_TAGS[] =
    " address article aside blockquote body br caption dd div dl dt"
    " figcaption footer h1 h2 h3 h4 h5 h6 head header hr html li main"
    " nav ol option p section table tbody td th thead title tr ul ";
static const char EMPTY_TAGS[] = " img input meta wbr ";

struct ProtectRule {
  Pattern pattern;
  bool builtin;
};

ProtectRule *protect_rule_create(const char *regex, Error *error) {
  ProtectRule *rule = calloc(1, sizeof *rule);
  if (!rule) (void)FAIL_MEMORY(error);
  if (!rule || pattern_compile(&rule->pattern, regex, error)) return rule;
  error->fault = FAULT_USAGE;
  free(rule);
  return NULL;
}

ProtectRule *protect_rule_builtin(Error *error) {
  ProtectRule *rule = protect_rule_create(BUILTIN, error);
  if (rule) rule->builtin = true;
  return rule;
}

void protect_rule_free(ProtectRule *rule) {
  if (rule) pattern_free(&rule->pattern);
  free(rule);
}

static bool add_span(ProtectedList *list, size_t start, size_t end, ProtectKind kind,
                     Error *error) {
  Protected span = {start, end, kind, -1};
  return LIST_APPEND(list->items, list->count, &span, error);
}

// Empty for a span that is no tag.
static Slice tag_name(Slice span) {
  if (span.length < 2 || span.bytes[0] != '<') return (Slice){span.bytes, 0};
  size_t start = 1 + (span.bytes[1] == '/'), end = start;
  while (end < span.length && !strchr(" \t\r\n/>", span.bytes[end])) end++;
  return slice_part(span, start, end);
}

static ProtectKind builtin_kind(Slice span) {
  char first = span.bytes[0], second = span.bytes[1], last = span.bytes[span.length - 1];
  if (first == '<') {
    Slice name = tag_name(span);
    if (is_listed(name, BLOCK_TAGS)) return PROTECT_BREAK;
    if (is_listed(name, EMPTY_TAGS) || second == '!' || second == '|') return PROTECT_MARK;
    if (span.bytes[span.length - 2] == '/') return PROTECT_WORD;
    return second == '/' ? PROTECT_CLOSE : PROTECT_OPEN;
  }
  if (first == '\\' && span.length == 2) return PROTECT_BREAK;
  bool of_message = first == '}' || (first == '{' && last != '}');
  if (of_message) return PROTECT_BREAK;
  if (first == 27) return PROTECT_ORDERED;
  bool numbered = memchr(span.bytes, '$', span.length) || isdigit((uint8_t)last);
  if (first == '%' && !numbered && !strchr("({", second) && last != '%') return PROTECT_ORDERED;
  return first == '{' && strchr("}:!%", second) ? PROTECT_ORDERED : PROTECT_WORD;
}

static bool may_match_builtin(Slice text) {
  for (size_t at = 0; at < text.length; at++)
    if (TELLING[(uint8_t)text.bytes[at]] ||
        (at && text.bytes[at - 1] == '.' && islower((uint8_t)text.bytes[at])))
      return true;
  return memmem(text.bytes, text.length, "www.", 4);
}

bool protect_find_matches(const ProtectRule *rule, Slice text, ProtectedList *list, Error *error) {
  if (rule->builtin && !may_match_builtin(text)) return true;
  Matcher matcher = {0};
  Match match = {0};
  bool ok;
  while ((ok = pattern_next(&rule->pattern, &matcher, text, &match, error)) && match.found) {
    if (match.start == match.end) continue;
    Slice span = slice_part(text, match.start, match.end);
    ProtectKind kind = rule->builtin ? builtin_kind(span) : PROTECT_WORD;
    if (!(ok = add_span(list, match.start, match.end, kind, error))) break;
  }
  matcher_free(&matcher);
  return ok;
}

static int compare_spans(const void *left, const void *right) {
  const Protected *a = left, *b = right;
  if (a->start != b->start) return a->start < b->start ? -1 : 1;
  if (a->end != b->end) return a->end > b->end ? -1 : 1;
  return (int)b->kind - (int)a->kind;
}

// A span inside another is dropped, and two that cross become one.
static void merge_spans(ProtectedList *list) {
  if (list->count < 2) return;
  qsort(list->items, (size_t)list->count, sizeof *list->items, compare_spans);
  Protected *last = list->items;
  for (const Protected *next = last + 1; next < list->items + list->count; next++) {
    if (next->start >= last->end)
      *++last = *next;
    else if (next->end > last->end)
      *last = (Protected){last->start, next->end, PROTECT_ORDERED, -1};
  }
  list->count = (int)(last - list->items) + 1;
}

static bool is_accent(int32_t character) {
  return character_is_in(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

// The sign of a trade mark belongs to its name.
static bool is_spelling(int32_t character) {
  return character_is_in_word(character) || character == 0x2122;
}

static size_t word_start(Slice text, size_t at) {
  while (is_spelling(character_before(text, at))) at = utf8_before(text.bytes, at);
  return at;
}

static size_t word_end(Slice text, size_t at) {
  while (is_spelling(character_at(text, at))) at += utf8_size(text.bytes[at]);
  return at;
}

// A sign such as ¥ or < keeps the number that follows it, so that the two are not parted.
static size_t number_end(Slice text, size_t from) {
  size_t at = from + (character_at(text, from) == ' '), end = from;
  while (character_is_digit(character_at(text, at))) {
    end = ++at;
    at += character_at(text, at) == '.' || character_at(text, at) == ',';
  }
  return character_is_in_word(character_at(text, end)) ? from : end;
}

// The span around the unreadable character at `at`, in a text that has no span before it.
static Protected unreadable_span(Slice text, size_t at) {
  size_t start = at;
  while (start > 0 && is_accent(character_at(text, start))) start = utf8_before(text.bytes, start);
  int32_t base = character_at(text, start);
  if (is_spelling(base))
    return (Protected){word_start(text, start), word_end(text, start), PROTECT_WORD, -1};
  size_t end = utf8_grapheme_end(text, start);
  end = MAX(end, at + utf8_size(text.bytes[at]));
  if (character_is_in(base, UTF8PROC_CATEGORY_SM, UTF8PROC_CATEGORY_SC))
    return (Protected){start, number_end(text, end), PROTECT_WORD, -1};
  bool word = character_is_in(base, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NO);
  return (Protected){start, end, word ? PROTECT_WORD : PROTECT_MARK, -1};
}

// Looks at bytes [start, end), which have no span yet.
static bool find_unreadable(const Alphabet *alphabet, Slice text, size_t start, size_t end,
                            ProtectedList *list, Error *error) {
  int first = list->count;
  for (size_t at = start; at < end;) {
    size_t special = alphabet_special_length(alphabet, slice_part(text, at, end));
    uint8_t lead = (uint8_t)text.bytes[at];
    int32_t character = lead < 0x80 ? lead : utf8_character(text.bytes + at);
    if (!special &&
        (alphabet_reads(alphabet, character) || alphabet_substitute(alphabet, character))) {
      at += utf8_size(text.bytes[at]);
      continue;
    }
    Protected span = special ? (Protected){at - start, at - start + special, PROTECT_WORD, -1}
                             : unreadable_span(slice_part(text, start, end), at - start);
    span.start += start;
    at = start = span.end += start;
    // A run of such characters is one span, however long it is.
    Protected *last = list->count > first ? &list->items[list->count - 1] : NULL;
    if (last && last->end == span.start && last->kind == span.kind)
      last->end = span.end;
    else if (!LIST_APPEND(list->items, list->count, &span, error))
      return false;
  }
  return true;
}

static bool find_unreadable_words(const Alphabet *alphabet, Slice text, ProtectedList *list,
                                  Error *error) {
  for (size_t at = 0, end; at < text.length; at = MAX(end, at + utf8_size(text.bytes[at]))) {
    end = word_end(text, at);
    if (end > at && !alphabet_reads_text(alphabet, slice_part(text, at, end)) &&
        !add_span(list, at, end, PROTECT_WORD, error))
      return false;
  }
  return true;
}

static bool closes(Slice text, const Protected *open, const Protected *close) {
  Slice a = tag_name(slice_part(text, open->start, open->end));
  Slice b = tag_name(slice_part(text, close->start, close->end));
  return a.length == b.length && !strncasecmp(a.bytes, b.bytes, a.length);
}

// While a span is open, its `partner` links it to the one that it lies in. A tag that is never
// closed is mostly a placeholder, as in "Dear <name>".
static void pair_spans(Slice text, ProtectedList *list) {
  enum { DEEPEST_SEARCH = 16 };
  Protected *spans = list->items;
  int top = -1;
  for (int i = 0; i < list->count; i++) {
    spans[i].partner = spans[i].kind == PROTECT_OPEN ? top : -1;
    if (spans[i].kind == PROTECT_OPEN) top = i;
    if (spans[i].kind != PROTECT_CLOSE) continue;
    int open = top;
    for (int depth = 0; open >= 0 && !closes(text, &spans[open], &spans[i]); depth++)
      open = depth < DEEPEST_SEARCH ? spans[open].partner : -1;
    if (open < 0) continue;
    top = spans[open].partner;
    spans[open].partner = i;
    spans[i].partner = open;
  }
  for (int i = 0; i < list->count; i++)
    if (spans[i].kind == PROTECT_OPEN && spans[i].partner < i)
      spans[i] = (Protected){spans[i].start, spans[i].end, PROTECT_WORD, -1};
}

bool protect_find(const Protector *protector, Slice text, ProtectedList *list, Error *error) {
  if (!protect_find_matches(protector->builtin, text, list, error)) return false;
  for (int i = 0; i < protector->rule_count; i++)
    if (!protect_find_matches(protector->rules[i], text, list, error))
      return FAIL_IN(error, "`protect`");
  if (protector->tries_words && !find_unreadable_words(protector->alphabet, text, list, error))
    return false;
  merge_spans(list);
  for (int i = 0, count = list->count; i <= count; i++) {
    size_t start = i ? list->items[i - 1].end : 0;
    size_t end = i < count ? list->items[i].start : text.length;
    if (!find_unreadable(protector->alphabet, text, start, end, list, error)) return false;
  }
  merge_spans(list);
  pair_spans(text, list);
  return true;
}

int protect_first_after(const ProtectedList *list, size_t at) {
  int low = 0;
  LIST_SKIP(low, list->count, list->items[middle].end <= at);
  return low;
}
