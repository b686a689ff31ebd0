#include "text/chat/jinja/interpreter.h"

typedef struct Variable {
  String name;
  Value value;  // VALUE_ABSENT once cleared, so that a loop's turns take no more memory
  struct Variable *next;
} Variable;

Scope *scope_open(Render *render, Scope *outer) {
  Scope *scope = RENDER_NEW(render, Scope);
  scope->outer = outer;
  return scope;
}

void scope_clear(Render *render, Scope *scope) {
  for (Variable *variable = scope->variables; variable; variable = variable->next) {
    render_spend(render, 1);
    variable->value.kind = VALUE_ABSENT;
  }
}

static Variable *find_variable(Render *render, const Scope *scope, String name) {
  size_t passed = 0;
  Variable *variable = scope->variables;
  for (; variable; variable = variable->next, passed++)
    if (variable->name.length == name.length && !string_compare(render, variable->name, name))
      break;
  render_spend(render, 1 + passed / 8);
  return variable;
}

void scope_set(Render *render, Scope *scope, String name, Value value) {
  Variable *variable = find_variable(render, scope, name);
  if (!variable) {
    variable = RENDER_NEW(render, Variable);
    *variable = (Variable){.name = name, .next = scope->variables};
    scope->variables = variable;
  }
  variable->value = value;
}

Value scope_get(Render *render, const Scope *scope, String name) {
  for (; scope; scope = scope->outer) {
    const Variable *variable = find_variable(render, scope, name);
    if (variable && variable->value.kind) return variable->value;
  }
  const Builtin *function = builtin_find(JINJA_FUNCTIONS, name);
  if (!function) return value_undefined(name);
  return (Value){.kind = VALUE_FUNCTION, .function = {function, NULL}};
}

static void unpack(Render *render, Scope *scope, const Node *targets, Value value) {
  Sequence items = value_items(render, value);
  size_t count = 0;
  for (; targets && count < items.count; targets = targets->next)
    scope_assign(render, scope, targets, sequence_at(&items, count++));
  if (targets || count < items.count)
    render_fail(render, "the names do not match the %zu values to unpack", items.count);
}

void scope_assign(Render *render, Scope *scope, const Node *target, Value value) {
  if (target->kind == NODE_NAME) {
    scope_set(render, scope, target->name, value);
  } else if (target->kind == NODE_TUPLE) {
    unpack(render, scope, target->a, value);
  } else {
    Value owner = scope_get(render, scope, target->a->name);
    if (owner.kind != VALUE_NAMESPACE) value_mismatch(render, owner, "a namespace");
    mapping_set(render, owner.mapping, value_string(target->name), value);
  }
}
