#include "text/grammar/regex.h"

#include "base/list.h"
#include "text/grammar/character_set.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MOST_NESTING = 100, NO_CHARACTER = -1 };

typedef enum { ITEM_SET, ITEM_START, ITEM_END, ITEM_SEQUENCE, ITEM_GROUP } ItemKind;

// A group holds sequences, which are its alternatives, and a sequence holds the other kinds.
typedef struct {
  ItemKind kind;
  int32_t inner;  // the set, or the last of the items that it holds; -1: none
  int before;     // the item before it in its holder, or -1
  int least, most;
} Item;

typedef struct {
  Grammar *grammar;
  Slice pattern;
  RegexUse use;
  size_t at;
  Item *items;
  int count;
} Regex;

static int refuse(Regex *r, const char *what) {
  size_t place = utf8_count((Slice){r->pattern.bytes, r->at});
  grammar_fail(r->grammar, "%s, at character %zu of '%.*s'", what, place,
               (int)utf8_valid_length((Slice){r->pattern.bytes, MIN(r->pattern.length, 80U)}),
               r->pattern.bytes);
  return -1;
}

static bool goes_on(const Regex *r) { return r->at < r->pattern.length && !r->grammar->failed; }

static bool sees(const Regex *r, const char *text) {
  return slice_starts_with((Slice){r->pattern.bytes + r->at, r->pattern.length - r->at},
                           slice_of(text));
}

static bool skip(Regex *r, const char *text) {
  bool seen = sees(r, text);
  if (seen) r->at += strlen(text);
  return seen;
}

static int32_t take(Regex *r) {
  if (!goes_on(r)) return refuse(r, "it ends too soon");
  int32_t character = utf8_character(r->pattern.bytes + r->at);
  r->at += utf8_size(r->pattern.bytes[r->at]);
  return character;
}

// At most `most` digits; -1 if there are fewer than `least`.
static int32_t take_digits(Regex *r, int base, int least, int most) {
  int64_t value = 0;
  int count = 0;
  for (; count < most && goes_on(r); count++, r->at++) {
    int byte = (uint8_t)r->pattern.bytes[r->at];
    if (!(base == 16 ? isxdigit(byte) : isdigit(byte))) break;
    value = MIN(value * base + (isdigit(byte) ? byte - '0' : tolower(byte) - 'a' + 10), INT32_MAX);
  }
  return count < least ? -1 : (int32_t)value;
}

static int32_t take_code(Regex *r, int digits) {
  bool braced = skip(r, "{");
  int32_t code = take_digits(r, 16, braced ? 1 : digits, braced ? 8 : digits);
  if (code >= 0xD800 && code < 0xDC00 && skip(r, "\\u")) {
    int32_t low = take_digits(r, 16, 4, 4) - 0xDC00;
    code = low >= 0 && low < 0x400 ? 0x10000 + ((code - 0xD800) << 10) + low : -1;
  }
  bool valid = code >= 0 && code <= LAST_CHARACTER && (!braced || skip(r, "}"));
  return valid ? code : refuse(r, "this is not a character's code");
}

// \d, \w and \s are ASCII, unless the point is to keep them out. Then they are all that any
// dialect takes them for, and characters that a later Unicode may give a meaning.
static void add_class(Grammar *g, CharacterSet *set, int32_t letter, bool wide) {
  const char *pairs = letter == 'd' ? "09" : letter == 'w' ? "09AZaz__" : "\t\r  ";
  for (; *pairs; pairs += 2) set_add(g, set, pairs[0], pairs[1]);
  if (!wide) return;
  set_add_categories(g, set, letter == 'd' ? "Nd Cn" : letter == 'w' ? "L M N Pc Cn" : "Z");
  static const CharacterRange SPACES[] = {
      {0x1C, 0x1F}, {0x85, 0x85}, {0x180E, 0x180E}, {0xFEFF, 0xFEFF}};
  for (size_t i = 0; letter == 's' && i < sizeof SPACES / sizeof *SPACES; i++)
    set_add(g, set, SPACES[i].first, SPACES[i].last);
}

static void take_category(Regex *r, CharacterSet *set) {
  char name[3] = "";
  bool braced = skip(r, "{");
  for (int i = 0; i < 1 + braced && goes_on(r) && isalpha((uint8_t)r->pattern.bytes[r->at]); i++)
    name[i] = (char)take(r);
  if ((braced && !skip(r, "}")) || !set_add_categories(r->grammar, set, name))
    refuse(r, "\\p takes only general categories, such as \\p{L} or \\p{Nd}");
}

// What follows a backslash. A class goes into the set, and gives NO_CHARACTER.
static int32_t take_escape(Regex *r, CharacterSet *set, bool excluded) {
  static const char CONTROLS[] = "tnvfr";
  int32_t c = take(r);
  if (c <= 0 || c > 127 || !isalnum(c)) return c;
  if (strchr(CONTROLS, c)) return '\t' + (int32_t)(strchr(CONTROLS, c) - CONTROLS);
  if (c == 'x' || c == 'u' || c == 'U') return take_code(r, c == 'x' ? 2 : c == 'u' ? 4 : 8);
  if (c == '0' && take_digits(r, 10, 1, 1) < 0) return 0;
  if (isdigit(c) || c == 'k') return refuse(r, "back references and octal codes are not supported");
  if (tolower(c) == 'b') return refuse(r, "\\b and \\B are not supported");
  if (!strchr("dwsp", tolower(c))) return refuse(r, "this escape is not supported");
  CharacterSet class = {0};
  if (tolower(c) == 'p')
    take_category(r, &class);
  else
    add_class(r->grammar, &class, tolower(c), excluded != (c < 'a'));
  set_merge(r->grammar, set, &class, c < 'a');
  return NO_CHARACTER;
}

static int32_t take_member(Regex *r, CharacterSet *set, bool excluded) {
  return skip(r, "\\") ? take_escape(r, set, excluded) : take(r);
}

// After its opening bracket.
static int32_t take_brackets(Regex *r) {
  CharacterSet set = {0};
  bool inverted = skip(r, "^");
  if (sees(r, "]")) refuse(r, "dialects differ over a ] in this place: write \\]");
  while (!r->grammar->failed && !skip(r, "]")) {
    if (sees(r, "[:")) refuse(r, "classes such as [:alpha:] are not supported");
    int32_t first = take_member(r, &set, inverted), last = first;
    if (first != NO_CHARACTER && !sees(r, "-]") && skip(r, "-") &&
        (last = take_member(r, &set, inverted)) < first)
      refuse(r, "this is not a range");
    if (first != NO_CHARACTER) set_add(r->grammar, &set, first, last);
  }
  return set_keep(r->grammar, &set, inverted);
}

static int32_t take_set(Regex *r) {
  if (skip(r, "[")) return take_brackets(r);
  CharacterSet set = {0};
  bool dot = skip(r, ".");
  if (dot) {
    set_add(r->grammar, &set, 0, 0);
    set_add(r->grammar, &set, '\n', '\n');
    set_add(r->grammar, &set, '\r', '\r');
    set_add(r->grammar, &set, 0x2028, 0x2029);
  } else {
    int32_t character = take_member(r, &set, false);
    if (character != NO_CHARACTER) set_add(r->grammar, &set, character, character);
  }
  return set_keep(r->grammar, &set, dot);
}

// A brace that opens no count is a character like any other.
static bool take_count(Regex *r, Item *item) {
  if (skip(r, "?")) return item->least = 0, true;
  if (skip(r, "*")) return item->least = 0, item->most = UNLIMITED, true;
  if (skip(r, "+")) return item->most = UNLIMITED, true;
  size_t start = r->at;
  if (!skip(r, "{")) return false;
  int32_t least = take_digits(r, 10, 1, INT32_MAX);
  bool ranges = skip(r, ",");
  int32_t most = ranges ? take_digits(r, 10, 1, INT32_MAX) : least;
  if ((least < 0 && !ranges) || !skip(r, "}")) return r->at = start, false;
  if (least < 0) refuse(r, "dialects differ over {,n}: write {0,n}");
  item->least = least;
  item->most = most < 0 ? UNLIMITED : most;
  if (item->most < least) refuse(r, "the counts are the wrong way round");
  return true;
}

static int add_item(Regex *r, Item item) {
  bool ok =
      grammar_spend(r->grammar, 1) &&
      grammar_has_memory(r->grammar, LIST_APPEND(r->items, r->count, &item, &r->grammar->error));
  return ok ? r->count - 1 : -1;
}

static int take_alternatives(Regex *r, int depth);

// After its opening parenthesis.
static int take_group(Regex *r, int depth) {
  if (sees(r, "?=") || sees(r, "?!") || sees(r, "?<=") || sees(r, "?<!"))
    return refuse(r, "lookahead and lookbehind are not supported");
  if (skip(r, "?<") || skip(r, "?P<")) {
    while (!r->grammar->failed && take(r) != '>') continue;
  } else if (!skip(r, "?:") && sees(r, "?")) {
    return refuse(r, "flags and this kind of group are not supported");
  }
  if (depth == MOST_NESTING) return refuse(r, "groups are nested too deeply");
  int last = take_alternatives(r, depth + 1);
  return skip(r, ")") ? last : refuse(r, "a ( is not closed");
}

static int take_item(Regex *r, int before, int depth) {
  Item item = {ITEM_SET, -1, before, 1, 1};
  if (take_count(r, &item)) return refuse(r, "there is nothing to repeat");
  if (skip(r, "^") || skip(r, "\\A")) return item.kind = ITEM_START, add_item(r, item);
  if (skip(r, "$") || skip(r, "\\Z") || skip(r, "\\z"))
    return item.kind = ITEM_END, add_item(r, item);
  if (skip(r, "(")) item.kind = ITEM_GROUP;
  item.inner = item.kind == ITEM_GROUP ? take_group(r, depth) : take_set(r);
  if (take_count(r, &item)) {
    if (sees(r, "+")) return refuse(r, "possessive counts are not supported");
    skip(r, "?");  // a lazy count allows the same texts
  }
  return add_item(r, item);
}

static int take_alternatives(Regex *r, int depth) {
  int sequence = -1;
  do {
    int last = -1;
    while (goes_on(r) && !sees(r, "|") && !sees(r, ")")) last = take_item(r, last, depth);
    sequence = add_item(r, (Item){ITEM_SEQUENCE, last, sequence, 1, 1});
  } while (!r->grammar->failed && skip(r, "|"));
  return sequence;
}

int32_t regex_any_string(Grammar *g, int32_t next) {
  CharacterSet set = {0};
  set_add(g, &set, 1, LAST_CHARACTER);
  int32_t loop = grammar_reserve(g);
  return grammar_fill(g, loop, set_node(g, set_keep(g, &set, false), true, loop), next);
}

// Which ends of the whole pattern an item stands at. Only there can an anchor be; and where there
// is none, a pattern that may match anywhere has any text beside it.
enum { AT_START = 1, AT_END = 2 };

static int32_t pad(const Regex *r, bool wanted, int32_t next) {
  return wanted && r->use == REGEX_WITHIN_IN_JSON ? regex_any_string(r->grammar, next) : next;
}

static int32_t build(const Regex *r, const Item *item, int edges, int32_t next);

static int32_t build_sequence(const Regex *r, int last, int edges, int32_t next) {
  if (last < 0) return pad(r, edges, next);
  for (int at = last; at >= 0 && !r->grammar->failed; at = r->items[at].before) {
    int own = (at == last ? AT_END : 0) | (r->items[at].before < 0 ? AT_START : 0);
    next = build(r, &r->items[at], edges & own, next);
  }
  return next;
}

static int32_t build_once(const Regex *r, const Item *item, int edges, int32_t next) {
  if (!grammar_spend(r->grammar, 1)) return NOTHING;
  if (item->kind == ITEM_SET) return set_node(r->grammar, item->inner, r->use != REGEX_WHOLE, next);
  int32_t all = NOTHING;
  for (int at = item->inner; at >= 0 && grammar_spend(r->grammar, 1); at = r->items[at].before)
    all = grammar_either(r->grammar, all, build_sequence(r, r->items[at].inner, edges, next));
  return all;
}

// The optional copies lie one inside the other, so a text is at only one of them.
static int32_t build_repeated(const Regex *r, const Item *item, int32_t next) {
  Grammar *g = r->grammar;
  int32_t first = next;
  if (item->most == UNLIMITED) {
    first = grammar_reserve(g);
    grammar_fill(g, first, build_once(r, item, 0, first), next);
  }
  for (int i = item->least; item->most != UNLIMITED && i < item->most && !g->failed; i++)
    first = grammar_either(g, build_once(r, item, 0, first), next);
  for (int i = 0; i < item->least && !g->failed; i++) first = build_once(r, item, 0, first);
  return first;
}

static int32_t build(const Regex *r, const Item *item, int edges, int32_t next) {
  if (item->kind == ITEM_START || item->kind == ITEM_END) {
    int own = item->kind == ITEM_START ? AT_START : AT_END;
    return edges & own ? pad(r, edges & ~own, next)
                       : grammar_fail(r->grammar, "^ can only start a pattern, and $ end it");
  }
  if (item->kind == ITEM_GROUP && item->most == 1) {
    int32_t once = build_once(r, item, edges, next);
    return item->least ? once : grammar_either(r->grammar, once, pad(r, edges, next));
  }
  return pad(r, edges & AT_START, build_repeated(r, item, pad(r, edges & AT_END, next)));
}

int32_t regex_compile(Grammar *g, Slice pattern, RegexUse use, int32_t next) {
  if (!grammar_spend(g, (int64_t)pattern.length)) return NOTHING;
  if (!utf8_is_valid(pattern)) return grammar_fail(g, "it is not UTF-8");
  Regex r = {g, pattern, use};
  Item whole = {ITEM_GROUP, take_alternatives(&r, 0), -1, 1, 1};
  if (skip(&r, ")")) refuse(&r, "a ) closes nothing");
  int32_t first = g->failed || !r.items ? NOTHING : build(&r, &whole, AT_START | AT_END, next);
  free(r.items);
  return first;
}
