// Runs a parsed template.
#pragma once

#include "text/chat/jinja/syntax.h"

// The variables of the template, or of one loop, macro call or block. An `if` has none of its own.
typedef struct Scope {
  struct Variable *variables;
  struct Scope *outer;
  Value captured;  // the text of a block, for its filters
} Scope;

// scope.c
Scope *scope_open(Render *, Scope *outer);
void scope_clear(Render *, Scope *);
void scope_set(Render *, Scope *, String name, Value);
Value scope_get(Render *, const Scope *, String name);
// To a name, a namespace's attribute or a tuple of them.
void scope_assign(Render *, Scope *, const Node *target, Value);

// evaluate.c
Value interpreter_evaluate(Render *, Scope *, const Node *expression);

// execute.c
typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;
Flow interpreter_execute(Render *, Scope *, const Node *statements, String *out);
Value interpreter_call_macro(Render *, Value macro, Arguments);

// loop.c
Flow loop_execute(Render *, Scope *, const Node *, String *out);
Value loop_attribute(Render *, struct Loop *, String name);
