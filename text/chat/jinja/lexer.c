#include "text/chat/jinja/lexer.h"

#include <stdlib.h>

typedef struct {
  Render *render;
  String source;  // followed by a NUL, so that looking ahead is safe
  size_t at, counted;
  const Lexeme **link;
} Lexer;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

static const char *here(const Lexer *lexer) { return lexer->source.bytes + lexer->at; }

static bool take(Lexer *lexer, const char *text) {
  size_t length = strlen(text);
  if (strncmp(here(lexer), text, length) != 0) return false;
  lexer->at += length;
  return true;
}

static void skip_space(Lexer *lexer) {
  while (string_space_at(lexer->source, lexer->at)) lexer->at += utf8_size(*here(lexer));
}

static void count_lines(Lexer *lexer) {
  for (; lexer->counted < lexer->at; lexer->counted++)
    lexer->render->line += lexer->source.bytes[lexer->counted] == '\n';
}

// Adds the lexeme that has been read since `start`.
static Lexeme *emit(Lexer *lexer, LexemeKind kind, size_t start) {
  Lexeme *lexeme = RENDER_NEW(lexer->render, Lexeme);
  *lexeme = (Lexeme){.kind = kind,
                     .line = lexer->render->line,
                     .text = string_part(lexer->source, start, lexer->at),
                     .next = lexeme};
  *lexer->link = lexeme;
  lexer->link = &lexeme->next;
  count_lines(lexer);
  return lexeme;
}

// Takes the text up to the tag at `end`, less the white space that the tag removes.
static void read_text(Lexer *lexer, size_t end) {
  const char *bytes = lexer->source.bytes;
  size_t start = lexer->at;
  String text = string_part(lexer->source, start, end);
  size_t solid = start + string_strip(lexer->render, text, NULL, STRIP_RIGHT).length;
  lexer->at = end;
  if (end < lexer->source.length && bytes[end + 2] == '-') {
    lexer->at = solid;
  } else if (end < lexer->source.length && bytes[end + 1] != '{' && bytes[end + 2] != '+') {
    size_t line = end;
    while (line > solid && bytes[line - 1] != '\n') line--;
    if (line == 0 || bytes[line - 1] == '\n') lexer->at = line;
  }
  if (lexer->at > start) emit(lexer, LEXEME_TEXT, start);
  lexer->at = end;
  count_lines(lexer);
}

// `close` is "%}", "#}" or "}}".
static bool take_close(Lexer *lexer, const char *close) {
  char sign = *here(lexer);
  bool block = *close != '}', has_sign = sign == '-' || (sign == '+' && block);
  if (strncmp(here(lexer) + has_sign, close, 2) != 0) return false;
  lexer->at += 2 + has_sign;
  if (sign == '-') skip_space(lexer);
  if (block && !has_sign) take(lexer, "\n");
  return true;
}

static int32_t read_code(Lexer *lexer, int base, int least, int most) {
  int64_t code = 0;
  int count = 0;
  for (; count < most; count++, lexer->at++) {
    char c = *here(lexer);
    int digit = is_digit(c) ? c - '0' : is_letter(c) ? (c | 32) - 'a' + 10 : base;
    if (digit >= base) break;
    code = code * base + digit;
  }
  if (count < least || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
    render_fail(lexer->render, "an escape in a string names no character");
  return (int32_t)code;
}

// What follows a backslash; -1 for nothing.
static int32_t read_escape(Lexer *lexer) {
  static const char MEANINGS[128] = {
      ['n'] = '\n', ['r'] = '\r', ['t'] = '\t',  ['a'] = '\a',  ['b'] = '\b',
      ['f'] = '\f', ['v'] = '\v', ['\\'] = '\\', ['\''] = '\'', ['"'] = '"'};
  uint8_t letter = (uint8_t)*here(lexer);
  if (letter >= '0' && letter <= '7') return read_code(lexer, 8, 1, 3);
  if (take(lexer, "x")) return read_code(lexer, 16, 2, 2);
  if (take(lexer, "u")) return read_code(lexer, 16, 4, 4);
  if (take(lexer, "U")) return read_code(lexer, 16, 8, 8);
  if (take(lexer, "\n")) return -1;
  if (letter == 'N') render_refuse(lexer->render, "escape", slice_of("\\N"));
  if (letter >= 128 || !MEANINGS[letter]) return '\\';
  lexer->at++;
  return MEANINGS[letter];
}

static Value read_string(Lexer *lexer) {
  char quote = lexer->source.bytes[lexer->at++];
  String string = EMPTY_STRING;
  while (*here(lexer) != quote) {
    if (lexer->at == lexer->source.length) render_fail(lexer->render, "a string is not closed");
    int32_t character = utf8_character(here(lexer));
    lexer->at += utf8_size(*here(lexer));
    if (character == '\\') character = read_escape(lexer);
    if (character >= 0) string_add_character(lexer->render, &string, character, 0);
  }
  lexer->at++;
  return value_string((String){.bytes = string.bytes, .length = string.length});
}

static void skip_digits(Lexer *lexer) {
  while (is_digit(*here(lexer)) || (*here(lexer) == '_' && is_digit(here(lexer)[1]))) lexer->at++;
}

static Value read_number(Lexer *lexer) {
  size_t start = lexer->at;
  bool is_index = lexer->source.bytes[start - 1] == '.';  // as in a.0.1
  skip_digits(lexer);
  size_t whole_end = lexer->at;
  if (!is_index && *here(lexer) == '.' && is_digit(here(lexer)[1])) lexer->at++;
  skip_digits(lexer);
  if (!is_index && (*here(lexer) | 32) == 'e') {
    size_t mark = here(lexer)[1] == '-' || here(lexer)[1] == '+' ? 2 : 1;
    if (is_digit(here(lexer)[mark])) lexer->at += mark;
    skip_digits(lexer);
  }
  String written = string_part(lexer->source, start, lexer->at);
  String plain = string_replace(lexer->render, written, string_of("_"), EMPTY_STRING, -1);
  // Unlike strtod, Jansson reads a number alike in every locale.
  json_t *json = json_loadb(plain.bytes, plain.length, JSON_DECODE_ANY, NULL);
  if (!json) render_refuse(lexer->render, "number", string_slice(written));
  Value number = lexer->at == whole_end ? value_integer(json_integer_value(json))
                                        : value_real(json_real_value(json));
  json_decref(json);
  return number;
}

static void read_symbol(Lexer *lexer, int *brackets) {
  static const char *const PAIRS[] = {"//", "**", "==", "!=", "<=", ">="};
  for (size_t i = 0; i < sizeof PAIRS / sizeof *PAIRS; i++)
    if (take(lexer, PAIRS[i])) return;
  char c = *here(lexer);
  if (!c || !strchr("+-*/%~<>=.:|,()[]{}", c))
    render_fail(lexer->render, "'%.*s' cannot stand in a tag", (int)utf8_size(c), here(lexer));
  *brackets += (strchr("([{", c) != NULL) - (strchr(")]}", c) != NULL);
  lexer->at++;
}

static void read_tag(Lexer *lexer, const char *close) {
  int opened = lexer->render->line;
  for (int brackets = 0;;) {
    skip_space(lexer);
    count_lines(lexer);
    size_t start = lexer->at;
    char c = *here(lexer);
    if (start == lexer->source.length) {
      lexer->render->line = opened;
      render_fail(lexer->render, "a tag or a bracket is not closed");
    }
    if (brackets <= 0 && take_close(lexer, close)) {
      emit(lexer, LEXEME_CLOSE, start)->text = string_of(close);
      return;
    }
    if (is_letter(c)) {
      while (is_letter(*here(lexer)) || is_digit(*here(lexer))) lexer->at++;
      emit(lexer, LEXEME_NAME, start);
    } else if (is_digit(c) || c == '"' || c == '\'') {
      Value constant = is_digit(c) ? read_number(lexer) : read_string(lexer);
      emit(lexer, LEXEME_CONSTANT, start)->constant = constant;
    } else {
      read_symbol(lexer, &brackets);
      emit(lexer, LEXEME_SYMBOL, start);
    }
  }
}

// Takes "{% word %}" if it is next.
static bool take_bare_block(Lexer *lexer, const char *word) {
  Lexer ahead = *lexer;
  if (!take(&ahead, "{%")) return false;
  if (!take(&ahead, "-")) take(&ahead, "+");
  skip_space(&ahead);
  if (!take(&ahead, word)) return false;
  skip_space(&ahead);
  // Jinja keeps the line break after "{% raw %}".
  bool closed = (strcmp(word, "raw") == 0 && take(&ahead, "%}")) || take_close(&ahead, "%}");
  if (closed) *lexer = ahead;
  return closed;
}

static void read_raw(Lexer *lexer) {
  for (size_t end = lexer->at; end < lexer->source.length; end++) {
    Lexer ahead = *lexer;
    ahead.at = end;
    if (!take_bare_block(&ahead, "endraw")) continue;
    read_text(lexer, end);
    lexer->at = ahead.at;
    return;
  }
  render_fail(lexer->render, "'raw' has no 'endraw'");
}

static void skip_comment(Lexer *lexer) {
  for (; !take_close(lexer, "#}"); lexer->at++)
    if (lexer->at == lexer->source.length) render_fail(lexer->render, "a comment is not closed");
}

static size_t next_tag(const Lexer *lexer) {
  const char *bytes = lexer->source.bytes;
  size_t at = lexer->at;
  while (at < lexer->source.length && !(bytes[at] == '{' && byte_is_one_of(bytes[at + 1], "{%#")))
    at++;
  return at;
}

// Every kind of line break becomes "\n", and a last one is dropped.
static String with_plain_breaks(Render *render, Slice source) {
  char *bytes = render_allocate(render, source.length + 1, 1);
  size_t length = 0;
  for (size_t at = 0; at < source.length; at++) {
    char c = source.bytes[at];
    if (c != '\n' || at == 0 || source.bytes[at - 1] != '\r')
      bytes[length++] = c == '\r' ? '\n' : c;
  }
  if (length && bytes[length - 1] == '\n') bytes[--length] = '\0';
  return (String){.bytes = bytes, .length = length};
}

const Lexeme *lexer_run(Render *render, Slice source) {
  const Lexeme *first = NULL;
  Lexer lexer = {.render = render, .source = with_plain_breaks(render, source), .link = &first};
  render->line = 1;
  for (;;) {
    read_text(&lexer, next_tag(&lexer));
    size_t start = lexer.at;
    if (start == lexer.source.length) break;
    if (take_bare_block(&lexer, "raw")) {
      read_raw(&lexer);
      continue;
    }
    char kind = here(&lexer)[1];
    lexer.at += 2;
    if (!take(&lexer, "-")) take(&lexer, "+");
    if (kind == '#') {
      skip_comment(&lexer);
    } else {
      emit(&lexer, kind == '%' ? LEXEME_BLOCK : LEXEME_PRINT, start);
      read_tag(&lexer, kind == '%' ? "%}" : "}}");
    }
  }
  emit(&lexer, LEXEME_END, lexer.at);
  return first;
}
