#include "text/chat/jinja/builtins.h"

enum { MAX_PARAMETERS = 4 };

const Builtin *builtin_find(const Builtin *table, String name) {
  for (; name.length && table->name; table++)
    if (*table->name == *name.bytes && string_is(name, table->name)) return table;
  return NULL;
}

const Builtin *builtin_filter(String name) {
  const Builtin *found = builtin_find(TEXT_FILTERS, name);
  return found ? found : builtin_find(SEQUENCE_FILTERS, name);
}

const Builtin *builtin_test(String name) { return builtin_find(JINJA_TESTS, name); }

int builtin_place(const char *names, String name) {
  for (int place = 0; *names; place++) {
    size_t length = strcspn(names, " ");
    if (slice_equals((Slice){names, length}, string_slice(name))) return place;
    names += length + (names[length] == ' ');
  }
  return -1;
}

static void bind(Render *render, const Builtin *builtin, Arguments arguments, Value *given) {
  int count = *builtin->parameters != '\0';
  for (const char *at = builtin->parameters; *at; at++) count += *at == ' ';
  for (int i = 0; i < arguments.count; i++) {
    int place =
        i < arguments.positional ? i : builtin_place(builtin->parameters, arguments.names[i]);
    if (place < 0)
      render_fail(render, "the argument '%.*s' of '%s' is not supported", SHOWN(arguments.names[i]),
                  builtin->name);
    if (place >= count)
      render_fail(render, "'%s' with %d arguments is not supported", builtin->name,
                  arguments.count);
    given[place] = arguments.values[i];
  }
}

Value builtin_call(Render *render, const Builtin *builtin, Value self, Arguments arguments) {
  Value given[MAX_PARAMETERS] = {0};
  if (builtin->parameters) bind(render, builtin, arguments, given);
  render_descend(render);
  Value result = builtin->run(&(Call){render, self, builtin->variant, given, arguments});
  render_ascend(render);
  return result;
}

Sequence arguments_by_place(Render *render, Arguments arguments) {
  Sequence values = {0};
  for (int i = 0; i < arguments.positional; i++) sequence_add(render, &values, arguments.values[i]);
  return values;
}

void arguments_add_named(Render *render, Arguments arguments, Mapping *mapping) {
  for (int i = arguments.positional; i < arguments.count; i++)
    mapping_set(render, mapping, value_string(arguments.names[i]), arguments.values[i]);
}

Arguments arguments_after(Arguments arguments, int skipped) {
  return (Arguments){arguments.values + skipped, arguments.names + skipped,
                     arguments.count - skipped, arguments.positional - skipped};
}
