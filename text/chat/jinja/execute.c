// Statements, and calls of macros.
#include "text/chat/jinja/interpreter.h"
#include "text/chat/jinja/print.h"

static Flow branch(Render *render, Scope *scope, const Node *node, String *out) {
  while (!value_is_true(interpreter_evaluate(render, scope, node->a))) {
    const Node *otherwise = node->c;
    bool is_elif = otherwise && otherwise->kind == NODE_IF && !otherwise->next;
    if (!is_elif) return interpreter_execute(render, scope, otherwise, out);
    node = otherwise;
  }
  return interpreter_execute(render, scope, node->b, out);
}

static Flow with_block(Render *render, Scope *outer, const Node *node, String *out) {
  Scope *scope = scope_open(render, outer);
  for (const Node *set = node->a; set; set = set->next)
    scope_assign(render, scope, set->a, interpreter_evaluate(render, outer, set->b));
  return interpreter_execute(render, scope, node->b, out);
}

static Flow statement(Render *render, Scope *scope, const Node *node, String *out) {
  switch (node->kind) {
  case NODE_IF: return branch(render, scope, node, out);
  case NODE_FOR: return loop_execute(render, scope, node, out);
  case NODE_WITH: return with_block(render, scope, node, out);
  case NODE_BREAK: return FLOW_BREAK;
  case NODE_CONTINUE: return FLOW_CONTINUE;
  case NODE_SET:
    scope_assign(render, scope, node->a, interpreter_evaluate(render, scope, node->b));
    return FLOW_ON;
  case NODE_MACRO:
    scope_set(render, scope, node->name, (Value){.kind = VALUE_MACRO, .macro = {node, scope}});
    return FLOW_ON;
  default:
    string_add(render, out, print_value(render, interpreter_evaluate(render, scope, node->a)));
    return FLOW_ON;
  }
}

Flow interpreter_execute(Render *render, Scope *scope, const Node *statements, String *out) {
  Flow flow = FLOW_ON;
  render_descend(render);
  for (; statements && flow == FLOW_ON; statements = statements->next)
    flow = statement(render, scope, statements, out);
  render_ascend(render);
  return flow;
}

// Which argument is meant for a parameter, or -1.
static int argument_for(Render *render, Arguments arguments, const Node *parameter, int place) {
  if (place < arguments.positional) return place;
  for (int i = arguments.positional; i < arguments.count; i++)
    if (!string_compare(render, arguments.names[i], parameter->name)) return i;
  return -1;
}

Value interpreter_call_macro(Render *render, Value macro, Arguments arguments) {
  const Node *node = macro.macro.node;
  Scope *scope = scope_open(render, macro.macro.scope);
  int place = 0, used = 0;
  for (const Node *parameter = node->a; parameter; parameter = parameter->next) {
    int index = argument_for(render, arguments, parameter, place++);
    Value value = index >= 0 ? arguments.values[index] : value_undefined(parameter->name);
    if (index < 0 && parameter->a) value = interpreter_evaluate(render, scope, parameter->a);
    scope_set(render, scope, parameter->name, value);
    used += index >= 0;
  }
  if (used < arguments.count)
    render_fail(render,
                "the macro '%.*s' is given an argument that it does not name, and 'varargs' and "
                "'kwargs' are not supported",
                SHOWN(node->name));
  String text = EMPTY_STRING;
  interpreter_execute(render, scope, node->b, &text);
  return value_string(text);
}
