// The value of an expression.
#include "text/chat/jinja/access.h"
#include "text/chat/jinja/interpreter.h"

static Value collection(Render *render, Scope *scope, const Node *node) {
  Sequence items = {0};
  for (const Node *item = node->a; item; item = item->next)
    sequence_add(render, &items, interpreter_evaluate(render, scope, item));
  if (node->kind != NODE_MAPPING)
    return value_sequence(render, node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items);
  Value value = value_mapping(render, VALUE_MAPPING);
  for (size_t i = 0; i < items.count; i += 2)
    mapping_set(render, value.mapping, items.items[i], items.items[i + 1]);
  return value;
}

static Value attribute(Render *render, Value whole, String name) {
  if (whole.kind == VALUE_LOOP) return loop_attribute(render, whole.loop, name);
  return access_attribute(render, whole, name);
}

static Value item(Render *render, Value whole, Value key) {
  if (whole.kind == VALUE_LOOP && key.kind == VALUE_STRING)
    return loop_attribute(render, whole.loop, key.string);
  return access_item(render, whole, key);
}

static Value slice(Render *render, Scope *scope, Value whole, const Node *bounds) {
  Value start = interpreter_evaluate(render, scope, bounds);
  Value stop = interpreter_evaluate(render, scope, bounds->next);
  Value step = interpreter_evaluate(render, scope, bounds->next->next);
  return access_slice(render, whole, start, stop, step);
}

// Calls a builtin on `self`, or else the macro that `self` is. Its arrays are too large to be part
// of every frame of a deep expression.
__attribute__((noinline)) static Value invoke(Render *render, Scope *scope, const Node *node,
                                              const Builtin *builtin, Value self) {
  Value values[MAX_ARGUMENTS];
  String names[MAX_ARGUMENTS];
  Arguments arguments = {values, names, 0, 0};
  for (const Node *argument = node->b; argument; argument = argument->next) {
    bool named = argument->kind == NODE_KEYWORD;
    names[arguments.count] = argument->name;
    values[arguments.count++] = interpreter_evaluate(render, scope, named ? argument->a : argument);
    arguments.positional += !named;
  }
  render->line = node->line;
  return builtin ? builtin_call(render, builtin, self, arguments)
                 : interpreter_call_macro(render, self, arguments);
}

static Value call(Render *render, Scope *scope, const Node *node) {
  const Node *callee = node->a;
  bool is_method = callee->kind == NODE_ATTRIBUTE;
  Value value = interpreter_evaluate(render, scope, is_method ? callee->a : callee);
  if (is_method) {
    const Builtin *method = access_method(value, callee->name);
    if (method) return invoke(render, scope, node, method, value);
    value = attribute(render, value, callee->name);
  }
  if (value.kind == VALUE_MACRO) return invoke(render, scope, node, NULL, value);
  if (value.kind == VALUE_FUNCTION)
    return invoke(render, scope, node, value.function.builtin,
                  value.function.self ? *value.function.self : NONE_VALUE);
  if (value.kind != VALUE_UNDEFINED) value_mismatch(render, value, "a function");
  render_refuse(render, is_method ? "method" : "function", string_slice(value.string));
}

static Value filter_or_test(Render *render, Scope *scope, const Node *node) {
  if (!node->builtin)
    render_refuse(render, node->kind == NODE_TEST ? "test" : "filter", string_slice(node->name));
  Value input = node->a ? interpreter_evaluate(render, scope, node->a) : scope->captured;
  return invoke(render, scope, node, node->builtin, input);
}

static Value comparison(Render *render, Scope *scope, Value left, const Node *links) {
  for (; links; links = links->next) {
    Value right = interpreter_evaluate(render, scope, links->a);
    if (!operator_apply(render, links->operation, left, right).integer) return value_boolean(false);
    left = right;
  }
  return value_boolean(true);
}

static Value choice(Render *render, Scope *scope, const Node *node) {
  const Node *taken =
      value_is_true(interpreter_evaluate(render, scope, node->b)) ? node->a : node->c;
  return taken ? interpreter_evaluate(render, scope, taken) : value_undefined(EMPTY_STRING);
}

static Value capture(Render *render, Scope *outer, const Node *node) {
  Scope *scope = scope_open(render, outer);
  String text = EMPTY_STRING;
  interpreter_execute(render, scope, node->a, &text);
  scope->captured = value_string(text);
  return node->b ? interpreter_evaluate(render, scope, node->b) : scope->captured;
}

// Of the nodes that begin by evaluating `a`.
static Value continue_from(Render *render, Scope *scope, const Node *node, Value a) {
  switch (node->kind) {
  case NODE_ATTRIBUTE: return attribute(render, a, node->name);
  case NODE_ITEM: return item(render, a, interpreter_evaluate(render, scope, node->b));
  case NODE_SLICE: return slice(render, scope, a, node->b);
  case NODE_NOT: return value_boolean(!value_is_true(a));
  case NODE_AND: return value_is_true(a) ? interpreter_evaluate(render, scope, node->b) : a;
  case NODE_OR: return value_is_true(a) ? a : interpreter_evaluate(render, scope, node->b);
  case NODE_COMPARISON: return comparison(render, scope, a, node->b);
  default:
    return operator_apply(render, node->operation, a, interpreter_evaluate(render, scope, node->b));
  }
}

static Value value_of(Render *render, Scope *scope, const Node *node) {
  switch (node->kind) {
  case NODE_CONSTANT: return node->constant;
  case NODE_NAME: return scope_get(render, scope, node->name);
  case NODE_LIST:
  case NODE_TUPLE:
  case NODE_MAPPING: return collection(render, scope, node);
  case NODE_CALL: return call(render, scope, node);
  case NODE_FILTER:
  case NODE_TEST: return filter_or_test(render, scope, node);
  case NODE_CHOICE: return choice(render, scope, node);
  case NODE_CAPTURE: return capture(render, scope, node);
  default: return continue_from(render, scope, node, interpreter_evaluate(render, scope, node->a));
  }
}

Value interpreter_evaluate(Render *render, Scope *scope, const Node *expression) {
  render->line = expression->line;
  render_descend(render);
  Value value = value_of(render, scope, expression);
  render_ascend(render);
  render->line = expression->line;
  return value;
}
