#include "text/chat/jinja/parser.h"

static Node *statements(Parser *);

static void close_tag(Parser *parser) {
  if (parser->next->kind != LEXEME_CLOSE) parser_unexpected(parser, "the end of the tag");
  parser_advance(parser);
}

// The rest of a block's opening tag, and what follows up to the name of the tag that ends it.
static Node *body(Parser *parser) {
  parser_takes(parser, ":");
  close_tag(parser);
  render_descend(parser->render);
  Node *first = statements(parser);
  render_ascend(parser->render);
  return first;
}

// Of a block that is run for its text, so that `break` and `continue` cannot leave it.
static Node *closed_body(Parser *parser, const char *end) {
  bool in_loop = parser->in_loop;
  parser->in_loop = false;
  Node *first = body(parser);
  parser->in_loop = in_loop;
  parser_expect(parser, end);
  return first;
}

static Node *target(Parser *);

static Node *single_target(Parser *parser) {
  if (parser_takes(parser, "(")) {
    render_descend(parser->render);
    Node *node = target(parser);
    render_ascend(parser->render);
    parser_expect(parser, ")");
    return node;
  }
  Node *node = parser_node(parser, NODE_NAME, NULL, NULL);
  node->name = parser_name(parser);
  if (!parser_takes(parser, ".")) return node;
  node = parser_node(parser, NODE_ATTRIBUTE, node, NULL);
  node->name = parser_name(parser);
  return node;
}

static Node *target(Parser *parser) {
  Node *first = single_target(parser), **end = &first->next;
  if (!parser_sees(parser, ",")) return first;
  while (parser_takes(parser, ",") && !parser_sees(parser, ")"))
    end = parser_link(end, single_target(parser));
  return parser_node(parser, NODE_TUPLE, first, NULL);
}

static Node *if_block(Parser *parser) {
  Node *first = NULL, **otherwise = &first;
  do {
    Node *node = *otherwise = parser_node(parser, NODE_IF, parser_tuple(parser, false), NULL);
    node->b = body(parser);
    otherwise = &node->c;
  } while (parser_takes(parser, "elif"));
  if (parser_takes(parser, "else")) *otherwise = body(parser);
  parser_expect(parser, "endif");
  return first;
}

static Node *for_block(Parser *parser) {
  Node *each = parser_node(parser, NODE_EACH, target(parser), NULL);
  parser_expect(parser, "in");
  each->b = parser_tuple(parser, false);
  if (parser_takes(parser, "if")) each->c = parser_expression(parser);
  if (parser_takes(parser, "recursive"))
    render_refuse(parser->render, "kind of loop", slice_of("recursive"));
  Node *node = parser_node(parser, NODE_FOR, each, NULL);
  bool in_loop = parser->in_loop;
  parser->in_loop = true;
  node->b = body(parser);
  parser->in_loop = in_loop;
  if (parser_takes(parser, "else")) node->c = body(parser);
  parser_expect(parser, "endfor");
  return node;
}

static Node *capture(Parser *parser, Node *filters, const char *end) {
  while (parser_takes(parser, "|")) filters = parser_filter(parser, filters);
  Node *node = parser_node(parser, NODE_CAPTURE, NULL, filters);
  node->a = closed_body(parser, end);
  return node;
}

static Node *set_block(Parser *parser) {
  Node *node = parser_node(parser, NODE_SET, target(parser), NULL);
  node->b =
      parser_takes(parser, "=") ? parser_tuple(parser, true) : capture(parser, NULL, "endset");
  return node;
}

static Node *filter_block(Parser *parser) {
  Node *first = parser_filter(parser, NULL);
  return parser_node(parser, NODE_PRINT, capture(parser, first, "endfilter"), NULL);
}

// It marks the assistant's words for training, and changes no text.
static Node *generation_block(Parser *parser) {
  Node *node = parser_node(parser, NODE_WITH, NULL, NULL);
  node->b = closed_body(parser, "endgeneration");
  return node;
}

static Node *macro_block(Parser *parser) {
  Node *node = parser_node(parser, NODE_MACRO, NULL, NULL);
  node->name = parser_name(parser);
  parser_expect(parser, "(");
  for (Node **end = &node->a; !parser_takes(parser, ")");) {
    if (node->a) parser_expect(parser, ",");
    Node *parameter = parser_node(parser, NODE_KEYWORD, NULL, NULL);
    parameter->name = parser_name(parser);
    if (parser_takes(parser, "=")) parameter->a = parser_expression(parser);
    end = parser_link(end, parameter);
  }
  node->b = closed_body(parser, "endmacro");
  return node;
}

static Node *with_block(Parser *parser) {
  Node *node = parser_node(parser, NODE_WITH, NULL, NULL);
  for (Node **end = &node->a; parser->next->kind != LEXEME_CLOSE;) {
    if (node->a) parser_expect(parser, ",");
    Node *assignment = parser_node(parser, NODE_SET, target(parser), NULL);
    parser_expect(parser, "=");
    assignment->b = parser_expression(parser);
    end = parser_link(end, assignment);
  }
  node->b = body(parser);
  parser_expect(parser, "endwith");
  return node;
}

static Node *block(Parser *parser) {
  static const struct {
    const char *name;
    Node *(*parse)(Parser *);
  } BLOCKS[] = {{"if", if_block},         {"for", for_block},     {"set", set_block},
                {"filter", filter_block}, {"macro", macro_block}, {"generation", generation_block},
                {"with", with_block}};
  String name = parser_name(parser);
  for (size_t i = 0; i < sizeof BLOCKS / sizeof *BLOCKS; i++)
    if (string_is(name, BLOCKS[i].name)) return BLOCKS[i].parse(parser);
  bool breaks = string_is(name, "break");
  if (!breaks && !string_is(name, "continue"))
    render_refuse(parser->render, "tag", string_slice(name));
  if (!parser->in_loop) render_fail(parser->render, "'%.*s' is outside a loop", SHOWN(name));
  return parser_node(parser, breaks ? NODE_BREAK : NODE_CONTINUE, NULL, NULL);
}

static bool sees_end_of_body(const Parser *parser) {
  return parser_sees(parser, "else") || parser_sees(parser, "elif") ||
         slice_starts_with(string_slice(parser->next->text), slice_of("end"));
}

static Node *text(Parser *parser, const Lexeme *lexeme) {
  Node *node = parser_node(parser, NODE_CONSTANT, NULL, NULL);
  node->constant = value_string(lexeme->text);
  return parser_node(parser, NODE_PRINT, node, NULL);
}

static Node *statements(Parser *parser) {
  Node *first = NULL, **end = &first;
  while (parser->next->kind != LEXEME_END) {
    const Lexeme *lexeme = parser_advance(parser);
    if (lexeme->kind == LEXEME_TEXT) {
      end = parser_link(end, text(parser, lexeme));
      continue;
    }
    if (lexeme->kind == LEXEME_BLOCK && sees_end_of_body(parser)) break;
    end = parser_link(end, lexeme->kind == LEXEME_BLOCK
                               ? block(parser)
                               : parser_node(parser, NODE_PRINT, parser_tuple(parser, true), NULL));
    close_tag(parser);
  }
  return first;
}

const Node *parser_run(Render *render, const Lexeme *lexemes) {
  Parser parser = {.render = render, .next = lexemes};
  const Node *first = statements(&parser);
  if (parser.next->kind != LEXEME_END)
    render_fail(render, "'%.*s' belongs to no open block", SHOWN(parser.next->text));
  return first;
}
