#include "text/documents/message.h"

#include "text/documents/characters.h"
#include "text/documents/writer.h"

#include <stdlib.h>
#include <sys/param.h>

enum { DOUBLES_PERCENT = 1, HAS_BRACES = 2, HAS_PLURAL = 4 };  // a layout's variant
enum { LONGEST_PLACEHOLDER = 256, MAX_CHOICE_DEPTH = 64 };

void message_add(Message *message, Range bytes, Slice text) {
  Document *document = message->inlines->document;
  bool verbatim = bytes.end - bytes.start == text.length;
  skeleton_append(document, &message->text, text);
  for (size_t i = 0; i < text.length; i++) {
    uint32_t offset = (uint32_t)(bytes.start + (verbatim ? i : 0));
    skeleton_append(document, &message->offsets, (Slice){(char *)&offset, sizeof offset});
  }
  message->end = bytes.end;
}

void message_free(Message *message) {
  free(message->text.bytes);
  free(message->offsets.bytes);
}

static size_t skip_all(Slice text, size_t at, const char *set) {
  while (byte_is_one_of(byte_at(text, at), set)) at++;
  return at;
}

static size_t through(Slice text, const char *close) {
  size_t at = find_string(text, close);
  return at == SIZE_MAX ? 0 : at + strlen(close);
}

static size_t braces_length(Slice text) {
  int depth = 0;
  for (size_t at = 0; at < text.length; at++) {
    depth += (text.bytes[at] == '{') - (text.bytes[at] == '}');
    if (!depth && text.bytes[at] == '}') return at + 1;
  }
  return 0;
}

// What a run of syntax is to the sentence.
typedef struct {
  size_t length;  // 0 for plain text
  ItemKind kind;
  uint32_t role;
} Syntax;

// The length of Symfony's %name% or Apple's %#@name@, or 0. In "%dx%d" a directive follows.
static size_t named_length(Slice text) {
  bool is_apple = starts_with(text, "%#@");
  size_t end = skip_name(text, is_apple ? 3 : 1, "_.");
  if (is_apple) return byte_at(text, end) == '@' ? end + 1 : 0;
  char after = byte_at(text, end + 1);
  bool is_name = end > 3 && is_ascii_letter(text.bytes[1]) && byte_at(text, end) == '%';
  return is_name && !is_ascii_alnum(after) && !byte_is_one_of(after, "%@(") ? end + 1 : 0;
}

// printf's, Python's, Ruby's and Qt's. A space is a flag only in what is known to be a format, or
// "5% during" would have one.
static Syntax read_percent(Slice text, bool is_format) {
  static const char DIGITS[] = "0123456789";
  if (byte_at(text, 1) == '{') return (Syntax){braces_length(text), ITEM_WORD, 0};
  size_t number = skip_all(text, 1, DIGITS), at = 1;
  if (number > 1 && byte_at(text, number) == '$') at = number + 1;
  if (byte_at(text, 1) == '(') at = MAX(1, through(text, ")"));
  uint32_t role = at == 1 ? ROLE_ORDERED : 0;
  at = skip_all(text, at + (is_format && byte_at(text, at) == ' '), "-+#'.*$0123456789");
  if (byte_at(text, at) == '<') return (Syntax){through(text, ">"), ITEM_WORD, role};
  size_t sized = skip_all(text, at, "hlLqjzt");
  if (is_ascii_letter(byte_at(text, sized)) || byte_at(text, sized) == '@')
    return (Syntax){sized + 1, ITEM_WORD, role};
  return (Syntax){sized > at ? sized : number > 1 ? number : 0, ITEM_WORD, 0};
}

static Syntax read_dollar(Slice text) {
  char next = byte_at(text, 1);
  size_t length = skip_name(text, 1, "_");
  if (next == '{') return (Syntax){braces_length(text), ITEM_WORD, 0};
  if (starts_with(text, "$t(")) return (Syntax){through(text, ")"), ITEM_WORD, 0};
  if (length == 1 || (is_digit(next) && (length > 2 || byte_is_one_of(byte_at(text, 2), ".,"))))
    return (Syntax){0};
  return (Syntax){length + (byte_at(text, length) == '$'), ITEM_WORD, 0};
}

// Laravel's :name, Sphinx's :role:`target`, and Vue's @:key or @.lower:key.
static Syntax read_reference(Slice text, char before) {
  if (before && !byte_is_one_of(before, " \n\"'(>")) return (Syntax){0};
  bool is_link = text.bytes[0] == '@';
  size_t colon = is_link && byte_at(text, 1) == '.' ? skip_name(text, 2, "") : is_link;
  if (byte_at(text, colon) != ':' || !is_ascii_letter(byte_at(text, colon + 1))) return (Syntax){0};
  size_t end = skip_name(text, colon + 1, is_link ? "_-." : "_:");
  while (text.bytes[end - 1] == '.') end--;
  size_t quoted = byte_at(text, end) == '`' ? through(slice_from(text, end + 1), "`") : 0;
  return (Syntax){quoted ? end + 1 + quoted : end, ITEM_WORD, 0};
}

// In a message that closes no tag, one is a word, as in "cannot read <file>".
static Syntax read_tag(Slice text, bool closes_tags) {
  bool ends = byte_at(text, 1) == '/';
  Slice name = {text.bytes + 1 + ends, skip_name(text, 1 + ends, "-_:") - 1 - ends};
  size_t length = name.length ? through(text, ">") : 0;
  if (!length) return (Syntax){0};
  if (is_listed(name, "br div h1 h2 h3 hr li ol p td tr ul "))
    return (Syntax){length, ITEM_BREAK, 0};
  if (!closes_tags || text.bytes[length - 2] == '/') return (Syntax){length, ITEM_WORD, 0};
  return (Syntax){length, ends ? ITEM_CLOSE : ITEM_OPEN, role_of_name(name)};
}

// Many programs show their messages as Markdown.
static Syntax read_stars(Slice text, size_t at) {
  int side = doubled_sign_side(text, at);
  return (Syntax){side ? 2 : 0, side > 0 ? ITEM_OPEN : ITEM_CLOSE, 0};
}

// The length of "{count, plural," or the like, or 0.
static size_t choice_length(Slice text, bool *is_plural) {
  size_t at = skip_all(text, skip_name(text, skip_all(text, 1, " \n"), "_."), " \n");
  if (byte_at(text, at) != ',') return 0;
  size_t start = skip_all(text, at + 1, " \n"), end = skip_name(text, start, "");
  Slice type = {text.bytes + start, end - start};
  *is_plural = !is_named(type, "select");
  return is_listed(type, "plural select selectordinal ") ? end : 0;
}

typedef struct {
  Message *message;
  Slice text;
  bool closes_tags;
  int depth;  // of choices
} Scan;

// The selectors of a choice run up to its next text, or to its end.
static Syntax read_selectors(Scan *scan, Slice text, size_t from) {
  size_t at = from;
  while (at < text.length && !byte_is_one_of(text.bytes[at], "{}")) at++;
  scan->depth -= byte_at(text, at) != '{';
  return (Syntax){MIN(at + 1, text.length), ITEM_BREAK, 0};
}

static Syntax read_brace(Scan *scan, Slice text, Slice near) {
  bool is_plural = false;
  size_t length = choice_length(near, &is_plural);
  if (length && scan->depth < MAX_CHOICE_DEPTH) {
    scan->depth++;
    scan->message->has_plural |= is_plural;
    return read_selectors(scan, text, length);
  }
  length = braces_length(near);
  if (!length) return (Syntax){1, ITEM_BREAK, 0};
  return (Syntax){length, ITEM_WORD, byte_is_one_of(text.bytes[1], "}:!") ? ROLE_ORDERED : 0};
}

// Spaces that line things up, but not the two that may follow a sentence.
static Syntax read_spaces(const Scan *scan, Slice text, char before) {
  size_t length = scan->message->folds || before == ' ' ? 0 : skip_all(text, 0, " ");
  bool aligns = length > 2 || (length == 2 && !byte_is_one_of(before, ".?!"));
  return (Syntax){aligns ? length : 0, ITEM_BREAK, 0};
}

// To ICU, '{' is a brace as text. To others, '{name}' is a placeholder in quotes.
static Syntax read_apostrophe(Slice near) {
  size_t length = byte_is_one_of(byte_at(near, 1), "{}") ? through(slice_from(near, 1), "'") : 0;
  return (Syntax){length ? length + 1 : 0, ITEM_WORD, byte_at(near, 2) == '}' ? ROLE_ORDERED : 0};
}

static Syntax read_syntax(Scan *scan, size_t at) {
  Slice text = slice_from(scan->text, at),
        near = {text.bytes, MIN(text.length, LONGEST_PLACEHOLDER)};
  char first = text.bytes[0], next = byte_at(text, 1), before = at ? text.bytes[-1] : '\0';
  if (scan->message->folds && is_blank(first)) return (Syntax){0};
  // A menu's entry starts with the mark of its key.
  if (!at && byte_is_one_of(first, "_&") && next >= 'A' && next <= 'Z')
    return (Syntax){1, ITEM_BREAK, 0};
  size_t name;
  switch (first) {
  case '%':
    name = scan->message->is_format ? 0 : named_length(near);
    return name ? (Syntax){name, ITEM_WORD, 0} : read_percent(near, scan->message->is_format);
  case ':':
  case '@': return read_reference(near, before);
  case '*': return read_stars(scan->text, at);
  case '$': return read_dollar(near);
  case '<': return read_tag(near, scan->closes_tags);
  case '{': return read_brace(scan, text, near);
  case '}': return scan->depth ? read_selectors(scan, text, 1) : (Syntax){1, ITEM_BREAK, 0};
  case '#': return (Syntax){scan->depth && scan->message->has_plural, ITEM_WORD, 0};
  case '\'': return read_apostrophe(near);
  case ' ': return read_spaces(scan, text, before);
  case '&':
    name = skip_name(near, 1, "#");
    return (Syntax){name > 1 && byte_at(text, name) == ';' ? name + 1 : 0, ITEM_WORD, 0};
  case '-':
    name = next == '-' ? 2 : 1;
    if (is_ascii_alnum(before) || (before & 0x80) || !is_ascii_letter(byte_at(text, name)) ||
        (name == 1 && is_ascii_alnum(byte_at(text, 2))))
      return (Syntax){0};
    return (Syntax){skip_name(near, name, "-_="), ITEM_WORD, 0};
  default: return (Syntax){first == '|' || (uint8_t)first < ' ' || first == 0x7F, ITEM_BREAK, 0};
  }
}

static Range bytes_of(const Message *message, size_t start, size_t end) {
  size_t count = message->text.length;
  return (Range){start < count ? word_at(message->offsets.bytes, start) : message->end,
                 end < count ? word_at(message->offsets.bytes, end) : message->end};
}

static void add_text(Message *message, size_t start, size_t end, size_t length) {
  inlines_add_decoded(message->inlines, bytes_of(message, start, end),
                      (Slice){text_slice(&message->text).bytes + start, length});
}

void message_scan(Message *message) {
  if (message->inlines->document->failed) return;
  Slice text = text_slice(&message->text);
  Scan scan = {message, text, find_string(text, "</") != SIZE_MAX, 0};
  message->has_braces |= find_string(text, "{") != SIZE_MAX;
  size_t plain = 0;
  for (size_t at = 0; at < text.length;) {
    Slice rest = slice_from(text, at);
    if (starts_with(rest, "%%") || (message->has_braces && starts_with(rest, "''"))) {
      message->is_format |= rest.bytes[0] == '%';
      add_text(message, plain, at + 2, at + 1 - plain);
      plain = at += 2;
      continue;
    }
    Syntax syntax = read_syntax(&scan, at);
    if (!syntax.length) {
      at++;
      continue;
    }
    add_text(message, plain, at, at - plain);
    inlines_add_markup(message->inlines, syntax.kind, bytes_of(message, at, at + syntax.length),
                       syntax.role);
    plain = at += syntax.length;
  }
  add_text(message, plain, text.length, text.length - plain);
  message->text.length = message->offsets.length = 0;
}

// No escape is common to all programs, so a sign that would be syntax gives way to one like it.
static const char *harmless(Slice text, size_t at, int variant) {
  char next = byte_at(text, at + 1);
  bool parted = next == ' ' || byte_is_one_of(next, ".,)") || (next & 0x80);
  switch (text.bytes[at]) {
  case '{': return "(";
  case '}': return ")";
  case '|': return "¦";
  case '<': return next == ' ' || next == '=' ? NULL : "‹";
  case '#': return variant & HAS_PLURAL ? "＃" : NULL;
  case '\'': return variant & HAS_BRACES ? "’" : NULL;
  case '$': return is_ascii_letter(next) ? "$ " : NULL;
  case '%': return variant & DOUBLES_PERCENT ? "%%" : parted || !next ? NULL : "% ";
  default: return NULL;
  }
}

static void write_message(Writer *writer, const Segment *segment, const Chunk *chunks, int count) {
  for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
    if (chunk->mark) write_range(writer, chunk->mark->bytes);
    for (size_t at = 0; at < chunk->text.length; at++) {
      const char *other = harmless(chunk->text, at, segment->layout.variant);
      segment->layout.escape(writer, other ? slice_of(other) : (Slice){chunk->text.bytes + at, 1});
    }
  }
}

void message_flush(Message *message, void (*escape)(Writer *, Slice)) {
  message_scan(message);
  int variant = (message->is_format ? DOUBLES_PERCENT : 0) |
                (message->has_braces ? HAS_BRACES : 0) | (message->has_plural ? HAS_PLURAL : 0);
  inlines_flush(message->inlines, 0, (Layout){escape, write_message, .variant = variant});
  message->is_format = message->has_braces = message->has_plural = false;
}

void escape_quoted(Writer *writer, Slice text) {
  for (size_t at = 0; at < text.length; at++) {
    if (byte_is_one_of(text.bytes[at], "\"\\")) write_byte(writer, '\\');
    write_byte(writer, text.bytes[at]);
  }
}
