// A parsed template. The comments say what `a`, `b` and `c` are; a plural is a chain by `next`.
#pragma once

#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/operators.h"

typedef enum {
  NODE_CONSTANT,
  NODE_NAME,
  NODE_LIST,       // items
  NODE_TUPLE,      // items
  NODE_MAPPING,    // keys and values by turns
  NODE_ATTRIBUTE,  // a.name
  NODE_ITEM,       // a[b]
  NODE_SLICE,      // a, three bounds
  NODE_CALL,       // a, arguments
  NODE_FILTER,     // a (NULL: a block's text), arguments
  NODE_TEST,       // a, arguments
  NODE_KEYWORD,    // name=a; among a macro's parameters, `a` may be NULL
  NODE_NOT,
  NODE_AND,
  NODE_OR,
  NODE_OPERATION,
  NODE_COMPARISON,  // a, links, each of which has an operator and its right side in `a`
  NODE_CHOICE,      // a if b else c

  NODE_PRINT,
  NODE_IF,       // condition, statements, statements otherwise
  NODE_FOR,      // a NODE_EACH, statements, statements otherwise
  NODE_EACH,     // for a in b if c
  NODE_SET,      // a = b
  NODE_CAPTURE,  // statements, whose text is the value; the filters for it, if any
  NODE_MACRO,    // parameters, statements
  NODE_WITH,     // assignments, statements
  NODE_BREAK,
  NODE_CONTINUE,
} NodeKind;

typedef struct Node {
  NodeKind kind;
  Operator operation;
  int line;
  String name;
  Value constant;
  // A filter or test. One that is unknown fails only if it is reached, as in Jinja's branches.
  const Builtin *builtin;
  struct Node *a, *b, *c, *next;
} Node;
