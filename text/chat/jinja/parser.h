// Lexemes to nodes, by recursive descent.
#pragma once

#include "text/chat/jinja/lexer.h"
#include "text/chat/jinja/syntax.h"

typedef struct {
  Render *render;
  const Lexeme *next;
  bool in_loop;
} Parser;

// parse_statements.c. NULL for an empty template.
const Node *parser_run(Render *, const Lexeme *);

// parse_expressions.c. `text` is a name or a symbol.
bool parser_sees(const Parser *, const char *text);
bool parser_takes(Parser *, const char *text);
void parser_expect(Parser *, const char *text);
_Noreturn void parser_unexpected(Parser *, const char *wanted);
const Lexeme *parser_advance(Parser *);
String parser_name(Parser *);
Node *parser_node(Parser *, NodeKind, Node *a, Node *b);
// Puts a node at the end of a chain, and returns the new end.
static inline Node **parser_link(Node **end, Node *node) { return &(*end = node)->next; }

Node *parser_expression(Parser *);
// Expressions with commas between them. In the head of a block, `if` may end them.
Node *parser_tuple(Parser *, bool with_choice);
Node *parser_filter(Parser *, Node *input);  // after its bar
