// `for`, and the variable `loop`.
#include "text/chat/jinja/interpreter.h"

typedef struct Loop {
  const Node *each;
  Scope *test_scope;  // where the loop's condition is tried
  Sequence items;
  size_t tried;  // of the items
  Sequence kept;
  size_t turn;
} Loop;

// Whether the loop has a turn with this index. A condition is tried as late as in Jinja, since the
// body may change what it reads.
static bool has_turn(Render *render, Loop *loop, size_t index) {
  while (loop->kept.count <= index && loop->tried < loop->items.count) {
    Value item = sequence_at(&loop->items, loop->tried++);
    scope_assign(render, loop->test_scope, loop->each->a, item);
    if (value_is_true(interpreter_evaluate(render, loop->test_scope, loop->each->c)))
      sequence_add(render, &loop->kept, item);
  }
  return index < loop->kept.count;
}

static int64_t turn_count(Render *render, Loop *loop) {
  has_turn(render, loop, SIZE_MAX);
  return (int64_t)loop->kept.count;
}

Value loop_attribute(Render *render, Loop *loop, String name) {
  enum { INDEX0, INDEX, FIRST, LAST, PREVIOUS, NEXT, LENGTH, REVERSE, REVERSE0, DEPTH, DEPTH0 };
  size_t turn = loop->turn;
  switch (
      builtin_place("index0 index first last previtem nextitem length revindex revindex0 "
                    "depth depth0",
                    name)) {
  case INDEX0: return value_integer((int64_t)turn);
  case INDEX: return value_integer((int64_t)turn + 1);
  case FIRST: return value_boolean(turn == 0);
  case LAST: return value_boolean(!has_turn(render, loop, turn + 1));
  case PREVIOUS: return turn ? sequence_at(&loop->kept, turn - 1) : value_undefined(name);
  case NEXT:
    return has_turn(render, loop, turn + 1) ? sequence_at(&loop->kept, turn + 1)
                                            : value_undefined(name);
  case LENGTH: return value_integer(turn_count(render, loop));
  case REVERSE: return value_integer(turn_count(render, loop) - (int64_t)turn);
  case REVERSE0: return value_integer(turn_count(render, loop) - (int64_t)turn - 1);
  case DEPTH: return value_integer(1);
  case DEPTH0: return value_integer(0);
  default: return value_undefined(name);
  }
}

Flow loop_execute(Render *render, Scope *outer, const Node *node, String *out) {
  Loop *loop = RENDER_NEW(render, Loop);
  loop->each = node->a;
  Sequence items = value_items(render, interpreter_evaluate(render, outer, loop->each->b));
  *(loop->each->c ? &loop->items : &loop->kept) = items;
  if (loop->each->c) loop->test_scope = scope_open(render, outer);
  Scope *scope = scope_open(render, outer);
  bool finished_a_turn = false;  // Jinja runs `else` unless the body ran to its end
  for (size_t turn = 0; has_turn(render, loop, turn); turn++) {
    loop->turn = turn;
    scope_clear(render, scope);
    scope_set(render, scope, string_of("loop"), (Value){.kind = VALUE_LOOP, .loop = loop});
    scope_assign(render, scope, loop->each->a, sequence_at(&loop->kept, turn));
    Flow flow = interpreter_execute(render, scope, node->b, out);
    if (flow == FLOW_BREAK) break;
    finished_a_turn = finished_a_turn || flow == FLOW_ON;
  }
  if (finished_a_turn) return FLOW_ON;
  scope_clear(render, scope);
  return interpreter_execute(render, scope, node->c, out);
}
