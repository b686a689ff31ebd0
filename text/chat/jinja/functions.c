// The functions that every template can call.
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/print.h"

#include <time.h>

static Value range(const Call *call) {
  enum { MAX_RANGE = 100000 };  // as in Jinja's sandbox
  Render *render = call->render;
  bool has_start = call->given[1].kind;
  int64_t start = has_start ? value_need_integer(render, call->given[0]) : 0;
  int64_t stop = value_need_integer(render, call->given[has_start]), span;
  int64_t step = value_integer_or(render, call->given[2], 1);
  if (!step) render_fail(render, "a range's step is zero");
  bool huge = __builtin_sub_overflow(stop, start, &span) || span == INT64_MIN;
  int64_t count = huge || !span || (span > 0) != (step > 0) ? 0 : span / step + (span % step != 0);
  if (huge || count > MAX_RANGE) render_fail(render, "a range has more than %d items", MAX_RANGE);
  return value_sequence(render, VALUE_VIEW,
                        (Sequence){.count = (size_t)count, .first = start, .stride = step});
}

static void add_pairs(Render *render, Mapping *mapping, Value source) {
  Sequence pairs = source.kind == VALUE_MAPPING ? mapping_pairs(render, source.mapping)
                                                : value_items(render, source);
  for (size_t i = 0; i < pairs.count; i++) {
    Sequence pair = value_items(render, sequence_at(&pairs, i));
    if (pair.count != 2) render_fail(render, "a mapping is made of pairs");
    mapping_set(render, mapping, sequence_at(&pair, 0), sequence_at(&pair, 1));
  }
}

static Value new_mapping(const Call *call) {
  Value value = value_mapping(call->render, (ValueKind)call->variant);
  for (int i = 0; i < call->written.positional; i++)
    add_pairs(call->render, value.mapping, call->written.values[i]);
  arguments_add_named(call->render, call->written, value.mapping);
  return value;
}

static Value raise_exception(const Call *call) {
  String message = print_value(call->render, call->given[0]);
  enum { LONGEST = 800 };
  render_fail(call->render, "the template says: %.*s",
              message.length < LONGEST ? (int)message.length : LONGEST, message.bytes);
}

static Value format_now(const Call *call) {
  enum { LONGEST = 1024, COST = 200 };
  Render *render = call->render;
  String format = value_need_string(render, call->given[0]), result = EMPTY_STRING;
  char pattern[LONGEST] = "", text[LONGEST];
  if (format.length >= LONGEST) render_fail(render, "the format of a date is too long");
  memcpy(pattern, format.bytes, format.length);
  render_spend(render, COST);
  struct tm local;
  localtime_r(&(time_t){time(NULL)}, &local);
  Slice date = {text, strftime(text, sizeof text, pattern, &local)};
  if (!utf8_is_valid(date)) render_fail(render, "the date is not UTF-8");
  uint8_t mark = 0;
  for (size_t at = 0; at < format.length; at++)
    if (string_mark(format, at) > mark) mark = string_mark(format, at);
  string_add_marked(render, &result, date, mark);
  return value_string(result);
}

const Builtin JINJA_FUNCTIONS[] = {
    {"range", range, "start stop step", 0},
    {"dict", new_mapping, NULL, VALUE_MAPPING},
    {"namespace", new_mapping, NULL, VALUE_NAMESPACE},
    {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", format_now, "format", 0},
    {0},
};
