// Cuts a template into lexemes, and applies Jinja's rules for the white space around tags.
#pragma once

#include "text/chat/jinja/value.h"

typedef enum {
  LEXEME_END,  // of the template
  LEXEME_TEXT,
  LEXEME_PRINT,  // {{
  LEXEME_BLOCK,  // {%
  LEXEME_CLOSE,  // }} or %}
  LEXEME_NAME,
  LEXEME_SYMBOL,
  LEXEME_CONSTANT,
} LexemeKind;

typedef struct Lexeme {
  LexemeKind kind;
  int line;
  String text;
  Value constant;
  const struct Lexeme *next;  // the end is followed by itself
} Lexeme;

// The source must be valid UTF-8. The lexemes point into a copy of it.
const Lexeme *lexer_run(Render *, Slice source);
