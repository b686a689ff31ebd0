#include "text/chat/jinja/parser.h"

#include <stdio.h>

static bool spells(const Lexeme *lexeme, const char *text) {
  return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
         string_is(lexeme->text, text);
}

bool parser_sees(const Parser *parser, const char *text) { return spells(parser->next, text); }

const Lexeme *parser_advance(Parser *parser) {
  const Lexeme *lexeme = parser->next;
  parser->render->line = lexeme->line;
  parser->next = lexeme->next;
  return lexeme;
}

bool parser_takes(Parser *parser, const char *text) {
  return parser_sees(parser, text) && parser_advance(parser);
}

void parser_unexpected(Parser *parser, const char *wanted) {
  const Lexeme *found = parser_advance(parser);
  if (found->kind == LEXEME_END) render_fail(parser->render, "the template ends before %s", wanted);
  render_fail(parser->render, "expected %s, found '%.*s'", wanted, SHOWN(found->text));
}

void parser_expect(Parser *parser, const char *text) {
  if (parser_takes(parser, text)) return;
  char quoted[32];
  snprintf(quoted, sizeof quoted, "'%s'", text);
  parser_unexpected(parser, quoted);
}

String parser_name(Parser *parser) {
  if (parser->next->kind != LEXEME_NAME) parser_unexpected(parser, "a name");
  return parser_advance(parser)->text;
}

Node *parser_node(Parser *parser, NodeKind kind, Node *a, Node *b) {
  Node *node = RENDER_NEW(parser->render, Node);
  *node = (Node){.kind = kind, .line = parser->render->line, .a = a, .b = b};
  return node;
}

static Node *constant(Parser *parser, Value value) {
  Node *node = parser_node(parser, NODE_CONSTANT, NULL, NULL);
  node->constant = value;
  return node;
}

// Whether another item follows, in a list that may end with a comma.
static bool goes_on(Parser *parser, const Node *first, const char *close) {
  if (first && !parser_sees(parser, close)) parser_expect(parser, ",");
  return !parser_takes(parser, close);
}

static Node *collection(Parser *parser, NodeKind kind, const char *close) {
  Node *node = parser_node(parser, kind, NULL, NULL);
  for (Node **end = &node->a; goes_on(parser, node->a, close);) {
    end = parser_link(end, parser_expression(parser));
    if (kind != NODE_MAPPING) continue;
    parser_expect(parser, ":");
    end = parser_link(end, parser_expression(parser));
  }
  return node;
}

static Node *named(Parser *parser) {
  String name = parser_name(parser);
  if (string_is(name, "true") || string_is(name, "True"))
    return constant(parser, value_boolean(true));
  if (string_is(name, "false") || string_is(name, "False"))
    return constant(parser, value_boolean(false));
  if (string_is(name, "none") || string_is(name, "None")) return constant(parser, NONE_VALUE);
  Node *node = parser_node(parser, NODE_NAME, NULL, NULL);
  node->name = name;
  return node;
}

static Node *literal(Parser *parser) {
  Value value = parser_advance(parser)->constant;
  while (value.kind == VALUE_STRING && parser->next->constant.kind == VALUE_STRING)
    string_add(parser->render, &value.string, parser_advance(parser)->constant.string);
  // Renderings share the template, so none may add to its strings in place.
  if (value.kind == VALUE_STRING) value.string.room = NULL;
  return constant(parser, value);
}

static Node *primary(Parser *parser) {
  if (parser->next->kind == LEXEME_NAME) return named(parser);
  if (parser->next->kind == LEXEME_CONSTANT) return literal(parser);
  if (parser_takes(parser, "[")) return collection(parser, NODE_LIST, "]");
  if (parser_takes(parser, "{")) return collection(parser, NODE_MAPPING, "}");
  if (!parser_takes(parser, "(")) parser_unexpected(parser, "an expression");
  if (parser_takes(parser, ")")) return parser_node(parser, NODE_TUPLE, NULL, NULL);
  Node *node = parser_tuple(parser, true);
  parser_expect(parser, ")");
  return node;
}

static Node *argument(Parser *parser, bool after_keyword) {
  if (parser_sees(parser, "*") || parser_sees(parser, "**"))
    render_refuse(parser->render, "unpacking of arguments by", string_slice(parser->next->text));
  if (!after_keyword && !spells(parser->next->next, "=")) return parser_expression(parser);
  String name = parser_name(parser);
  parser_expect(parser, "=");
  Node *node = parser_node(parser, NODE_KEYWORD, parser_expression(parser), NULL);
  node->name = name;
  return node;
}

// After the opening bracket.
static Node *arguments(Parser *parser) {
  Node *first = NULL, **end = &first;
  bool named = false;
  for (int count = 0; goes_on(parser, first, ")"); count++) {
    if (count == MAX_ARGUMENTS)
      render_fail(parser->render, "a call has more than %d arguments", MAX_ARGUMENTS);
    Node *last = argument(parser, named);
    named = last->kind == NODE_KEYWORD;
    end = parser_link(end, last);
  }
  return first;
}

static Node *bound(Parser *parser) {
  bool left_out = parser_sees(parser, ":") || parser_sees(parser, "]");
  return left_out ? constant(parser, NONE_VALUE) : parser_expression(parser);
}

static Node *subscript(Parser *parser, Node *whole) {
  Node *start = parser_sees(parser, ":") ? bound(parser) : parser_expression(parser);
  Node *node = parser_node(parser, NODE_ITEM, whole, start);
  if (parser_takes(parser, ":")) {
    node->kind = NODE_SLICE;
    start->next = bound(parser);
    start->next->next = parser_takes(parser, ":") ? bound(parser) : constant(parser, NONE_VALUE);
  }
  parser_expect(parser, "]");
  return node;
}

static Node *attribute(Parser *parser, Node *whole) {
  if (parser->next->constant.kind == VALUE_INTEGER)
    return parser_node(parser, NODE_ITEM, whole, literal(parser));
  Node *node = parser_node(parser, NODE_ATTRIBUTE, whole, NULL);
  node->name = parser_name(parser);
  return node;
}

static Node *postfix(Parser *parser, Node *node) {
  for (;;) {
    if (parser_takes(parser, "."))
      node = attribute(parser, node);
    else if (parser_takes(parser, "["))
      node = subscript(parser, node);
    else if (parser_takes(parser, "("))
      node = parser_node(parser, NODE_CALL, node, arguments(parser));
    else
      return node;
  }
}

Node *parser_filter(Parser *parser, Node *input) {
  Node *node = parser_node(parser, NODE_FILTER, input, NULL);
  node->name = parser_name(parser);
  node->builtin = builtin_filter(node->name);
  if (parser_takes(parser, "(")) node->b = arguments(parser);
  return node;
}

// A test's one argument needs no brackets.
static bool sees_bare_argument(const Parser *parser) {
  if (parser->next->kind == LEXEME_NAME)
    return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
           !parser_sees(parser, "and");
  return parser->next->kind == LEXEME_CONSTANT || parser_sees(parser, "[") ||
         parser_sees(parser, "{");
}

static Node *test(Parser *parser, Node *input) {
  bool negated = parser_takes(parser, "not");
  Node *node = parser_node(parser, NODE_TEST, input, NULL);
  node->name = parser_name(parser);
  node->builtin = builtin_test(node->name);
  if (parser_takes(parser, "("))
    node->b = arguments(parser);
  else if (sees_bare_argument(parser))
    node->b = postfix(parser, primary(parser));
  return negated ? parser_node(parser, NODE_NOT, node, NULL) : node;
}

static Node *signed_operand(Parser *parser) {
  bool minus = parser_takes(parser, "-");
  if (!minus && !parser_takes(parser, "+")) return postfix(parser, primary(parser));
  render_descend(parser->render);
  Node *sign = constant(parser, value_integer(minus ? -1 : 1));
  Node *node = parser_node(parser, NODE_OPERATION, sign, signed_operand(parser));
  node->operation = OPERATOR_SIGN;
  render_ascend(parser->render);
  return node;
}

static Node *filtered(Parser *parser) {
  for (Node *node = signed_operand(parser);;) {
    if (parser_takes(parser, "|"))
      node = parser_filter(parser, node);
    else if (parser_takes(parser, "is"))
      node = test(parser, node);
    else
      return node;
  }
}

// Takes any operator from `first` to `last`.
static bool takes_operator(Parser *parser, Operator first, Operator last, Operator *taken) {
  for (*taken = first; *taken <= last; ++*taken)
    if (parser_takes(parser, OPERATOR_SYMBOLS[*taken])) return true;
  return false;
}

static Node *arithmetic(Parser *parser, size_t level) {
  static const Operator LEVELS[][2] = {{OPERATOR_ADD, OPERATOR_SUBTRACT},
                                       {OPERATOR_JOIN, OPERATOR_JOIN},
                                       {OPERATOR_MULTIPLY, OPERATOR_REMAINDER},
                                       {OPERATOR_POWER, OPERATOR_POWER}};
  if (level == sizeof LEVELS / sizeof *LEVELS) return filtered(parser);
  Node *node = arithmetic(parser, level + 1);
  for (Operator taken; takes_operator(parser, LEVELS[level][0], LEVELS[level][1], &taken);) {
    node = parser_node(parser, NODE_OPERATION, node, arithmetic(parser, level + 1));
    node->operation = taken;
  }
  return node;
}

static bool takes_comparison(Parser *parser, Operator *taken) {
  if (takes_operator(parser, OPERATOR_EQUAL, OPERATOR_IN, taken)) return true;
  *taken = OPERATOR_NOT_IN;
  return spells(parser->next->next, "in") && parser_takes(parser, "not") && parser_advance(parser);
}

static Node *comparison(Parser *parser) {
  Node *left = arithmetic(parser, 0), *links = NULL, **end = &links;
  for (Operator taken; takes_comparison(parser, &taken);) {
    Node *link = parser_node(parser, NODE_OPERATION, arithmetic(parser, 0), NULL);
    link->operation = taken;
    end = parser_link(end, link);
  }
  return links ? parser_node(parser, NODE_COMPARISON, left, links) : left;
}

static Node *negation(Parser *parser) {
  render_descend(parser->render);
  Node *node = parser_takes(parser, "not") ? parser_node(parser, NODE_NOT, negation(parser), NULL)
                                           : comparison(parser);
  render_ascend(parser->render);
  return node;
}

static Node *conjunction(Parser *parser) {
  Node *node = negation(parser);
  while (parser_takes(parser, "and")) node = parser_node(parser, NODE_AND, node, negation(parser));
  return node;
}

static Node *disjunction(Parser *parser) {
  Node *node = conjunction(parser);
  while (parser_takes(parser, "or")) node = parser_node(parser, NODE_OR, node, conjunction(parser));
  return node;
}

Node *parser_expression(Parser *parser) {
  render_descend(parser->render);
  Node *node = disjunction(parser);
  while (parser_takes(parser, "if")) {
    node = parser_node(parser, NODE_CHOICE, node, disjunction(parser));
    if (parser_takes(parser, "else")) node->c = parser_expression(parser);
  }
  render_ascend(parser->render);
  return node;
}

Node *parser_tuple(Parser *parser, bool with_choice) {
  Node *(*item)(Parser *) = with_choice ? parser_expression : disjunction;
  Node *first = item(parser), **end = &first->next;
  if (!parser_sees(parser, ",")) return first;
  while (parser_takes(parser, ",") && parser->next->kind != LEXEME_CLOSE &&
         !parser_sees(parser, ")"))
    end = parser_link(end, item(parser));
  return parser_node(parser, NODE_TUPLE, first, NULL);
}
