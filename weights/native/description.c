// The names, words and defaults here are part of the file format and never change. A new field's
// default must mean what files without it have always meant.
#include "weights/native/description.h"

#include "base/printing.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { KIND_INTEGER, KIND_REAL, KIND_FLAG, KIND_WORD, KIND_IDS, KIND_TEXT } Kind;

typedef struct {
  const char *name;
  size_t offset;
  Kind kind;
  const char *absent;        // the value when the field is not stored; NULL: it always is
  const char *const *words;  // by enumeration value, closed by NULL
} Row;

static const char *const FLAGS[] = {"false", "true", NULL};
static const char *const NORMS[] = {
    [NORM_NONE] = "none", [NORM_LAYER] = "layer", [NORM_RMS] = "rms", NULL};
static const char *const ACTIVATIONS[] = {[ACTIVATION_NONE] = "none",
                                          [ACTIVATION_RELU] = "relu",
                                          [ACTIVATION_GELU] = "gelu",
                                          [ACTIVATION_GELU_TANH] = "gelu_tanh",
                                          [ACTIVATION_SILU] = "silu",
                                          [ACTIVATION_TANH] = "tanh",
                                          NULL};
static const char *const HEADS[] = {
    [HEAD_NONE] = "none",   [HEAD_VECTOR] = "vector", [HEAD_SEQUENCE] = "sequence",
    [HEAD_TOKEN] = "token", [HEAD_CRF] = "crf",       NULL};
static const char *const POOLINGS[] = {
    [POOL_NONE] = "none", [POOL_MEAN] = "mean", [POOL_FIRST] = "first", [POOL_MAX] = "max", NULL};
static const char *const BEAM_RULES[] = {[BEAM_TRANSFORMERS] = "transformers",
                                         [BEAM_LIGHTSEQ] = "lightseq",
                                         [BEAM_LIGHTSEQ_GREEDY] = "lightseq_greedy",
                                         NULL};
static const char *const EARLY_STOPPINGS[] = {[EARLY_STOPPING_FALSE] = "false",
                                              [EARLY_STOPPING_TRUE] = "true",
                                              [EARLY_STOPPING_NEVER] = "never",
                                              NULL};

#define ROW(type, member, kind, absent, words) \
  { #member, offsetof(type, member), kind, absent, words }
#define INTEGER(type, member, absent) ROW(type, member, KIND_INTEGER, absent, NULL)
#define REAL(type, member, absent) ROW(type, member, KIND_REAL, absent, NULL)
#define FLAG(type, member) ROW(type, member, KIND_FLAG, "false", FLAGS)
#define WORD(type, member, absent, words) ROW(type, member, KIND_WORD, absent, words)
#define IDS(type, member) ROW(type, member, KIND_IDS, "", NULL)
#define TEXT(type, member, absent) ROW(type, member, KIND_TEXT, absent, NULL)

static const Row MODEL_ROWS[] = {TEXT(Model, family, ""), {0}};
static const Row TASK_ROWS[] = {TEXT(Task, name, NULL), TEXT(Task, prefix, ""), {0}};

static const Row STACK_ROWS[] = {
    INTEGER(StackSpec, vocabulary, "0"),      INTEGER(StackSpec, layers, "0"),
    INTEGER(StackSpec, width, "0"),           INTEGER(StackSpec, heads, "0"),
    INTEGER(StackSpec, kv_heads, "0"),        INTEGER(StackSpec, head_size, "0"),
    INTEGER(StackSpec, ff_size, "0"),         INTEGER(StackSpec, max_positions, "0"),
    INTEGER(StackSpec, position_offset, "0"), REAL(StackSpec, embedding_scale, "1"),
    REAL(StackSpec, attention_scale, "1"),    {0},
};

static const Row SPEC_ROWS[] = {
    WORD(ModelSpec, norm, "none", NORMS),
    REAL(ModelSpec, norm_epsilon, "0"),
    FLAG(ModelSpec, post_norm),
    WORD(ModelSpec, activation, "none", ACTIVATIONS),
    FLAG(ModelSpec, attention_scale_by_layer),
    REAL(ModelSpec, output_scale, "1"),
    INTEGER(ModelSpec, relative_max_distance, "0"),
    REAL(ModelSpec, rotary_scale, "1"),
    INTEGER(ModelSpec, position_pad_id, "-1"),
    INTEGER(ModelSpec, masked_id, "-1"),
    WORD(ModelSpec, head, "none", HEADS),
    WORD(ModelSpec, head_activation, "none", ACTIVATIONS),
    FLAG(ModelSpec, regression),
    WORD(ModelSpec, pooling, "mean", POOLINGS),
    FLAG(ModelSpec, normalize),
    INTEGER(ModelSpec, max_input_tokens, "0"),
    FLAG(ModelSpec, truncates_left),
    FLAG(ModelSpec, overflows_fp16),
    FLAG(ModelSpec, dequantize),
    {0},
};

static const Row SEARCH_ROWS[] = {
    INTEGER(SearchSettings, beams, "1"),
    INTEGER(SearchSettings, n_best, "1"),
    WORD(SearchSettings, beam_rule, "transformers", BEAM_RULES),
    REAL(SearchSettings, length_penalty, "1"),
    WORD(SearchSettings, early_stopping, "false", EARLY_STOPPINGS),
    REAL(SearchSettings, diversity_penalty, "0"),
    INTEGER(SearchSettings, min_tokens, "0"),
    INTEGER(SearchSettings, max_tokens, "0"),
    INTEGER(SearchSettings, min_length, "0"),
    INTEGER(SearchSettings, max_length, "0"),
    INTEGER(SearchSettings, extra_length, "-1"),
    INTEGER(SearchSettings, no_repeat_ngram, "0"),
    REAL(SearchSettings, repetition_penalty, "1"),
    FLAG(SearchSettings, renormalize),
    FLAG(SearchSettings, sample),
    INTEGER(SearchSettings, top_k, "50"),
    REAL(SearchSettings, top_p, "1"),
    REAL(SearchSettings, temperature, "1"),
    INTEGER(SearchSettings, start_id, "-1"),
    INTEGER(SearchSettings, forced_first_id, "-1"),
    IDS(SearchSettings, end_ids),
    IDS(SearchSettings, forced_last_ids),
    IDS(SearchSettings, suppressed_ids),
    IDS(SearchSettings, first_suppressed_ids),
    IDS(SearchSettings, banned),
    {0},
};

_Static_assert(sizeof(ModelSpec) == 156 && sizeof(SearchSettings) == 160,
               "a new member needs a row above, or `convert` would lose it");

// A table's rows, for one struct inside a Model or a Task.
typedef struct {
  const char *prefix;
  size_t offset;
  const Row *rows;
} Group;

static const Group MODEL_GROUPS[] = {
    {"", 0, MODEL_ROWS},
    {"encoder.", offsetof(Model, spec.encoder), STACK_ROWS},
    {"decoder.", offsetof(Model, spec.decoder), STACK_ROWS},
    {"", offsetof(Model, spec), SPEC_ROWS},
    {"search.", offsetof(Model, search), SEARCH_ROWS},
    {0},
};
static const Group TASK_GROUPS[] = {
    {"", 0, TASK_ROWS}, {"search.", offsetof(Task, search), SEARCH_ROWS}, {0}};

// Writing

// The fewest digits that read back as the same number.
static void print_real(FILE *out, float value) {
  char text[32];
  for (int digits = 6; digits <= 9; digits++) {
    snprintf(text, sizeof text, "%.*g", digits, value);
    if (strtof(text, NULL) == value) break;
  }
  fputs(text, out);
}

static void print_ids(FILE *out, const IdList *list) {
  for (int i = 0; i < list->count; i++) fprintf(out, i ? " %d" : "%d", list->ids[i]);
}

static bool print_value(const Row *row, const void *member, Text *text, Error *error) {
  FILE *out = printing_begin(text, error);
  if (!out) return false;
  switch (row->kind) {
  case KIND_INTEGER: fprintf(out, "%d", *(const int *)member); break;
  case KIND_REAL: print_real(out, *(const float *)member); break;
  case KIND_FLAG: fputs(row->words[*(const bool *)member], out); break;
  case KIND_WORD: fputs(row->words[*(const int *)member], out); break;
  case KIND_IDS: print_ids(out, member); break;
  case KIND_TEXT: fputs(*(const char *const *)member, out); break;
  }
  return printing_end(out, error);
}

static bool write_groups(const Group *groups, const void *object, const char *prefix,
                         FieldSink sink, void *context, Error *error) {
  for (const Group *group = groups; group->rows; group++) {
    for (const Row *row = group->rows; row->name; row++) {
      char name[96];
      snprintf(name, sizeof name, "%s%s%s", prefix, group->prefix, row->name);
      Text value = {0};
      bool ok = print_value(row, (const char *)object + group->offset + row->offset, &value, error);
      bool is_default = ok && row->absent && strcmp(value.bytes, row->absent) == 0;
      ok = ok && (is_default || sink(context, (Field){name, value.bytes}, error));
      free(value.bytes);
      if (!ok) return false;
    }
  }
  return true;
}

bool description_write(const Model *model, FieldSink sink, void *context, Error *error) {
  bool ok = write_groups(MODEL_GROUPS, model, "", sink, context, error);
  char name[32];
  for (int i = 0; ok && i < model->task_count; i++) {
    snprintf(name, sizeof name, "tasks.%d.", i);
    ok = write_groups(TASK_GROUPS, &model->tasks[i], name, sink, context, error);
  }
  for (int i = 0; ok && i < model->label_count; i++) {
    snprintf(name, sizeof name, "labels.%d", i);
    ok = sink(context, (Field){name, model->labels[i]}, error);
  }
  return ok;
}

// Reading

// Returns what follows the number, or NULL if `text` does not begin with one.
static const char *take_integer(const char *text, int32_t *value) {
  if (!isdigit((unsigned char)text[text[0] == '-'])) return NULL;
  char *end;
  long long wide = strtoll(text, &end, 10);
  *value = (int32_t)wide;
  return wide == *value ? end : NULL;
}

static bool parse_integer(const char *text, int32_t *value, Error *error) {
  const char *rest = take_integer(text, value);
  return (rest && !*rest) || FAIL(error, "\"%.40s\" is not a 32-bit integer", text);
}

static bool parse_real(const char *text, float *value, Error *error) {
  char *end;
  *value = strtof(text, &end);
  return (end != text && !*end) || FAIL(error, "\"%.40s\" is not a number", text);
}

static bool parse_word(const Row *row, const char *text, void *member, Error *error) {
  for (int i = 0; row->words[i]; i++) {
    if (strcmp(text, row->words[i]) != 0) continue;
    if (row->kind == KIND_FLAG)
      *(bool *)member = i;
    else
      *(int *)member = i;
    return true;
  }
  return FAIL(error, "this version of xfrun does not know the value \"%.40s\"", text);
}

static bool parse_ids(Model *model, const char *text, IdList *list, Error *error) {
  *list = (IdList){0};
  if (!*text) return true;
  size_t count = 1;
  for (const char *c = text; *c; c++) count += *c == ' ';
  if (count > 1 << 24) return FAIL(error, "too many ids");
  int32_t *ids = model_allocate(model, count * sizeof *ids, error);
  if (!ids) return false;
  for (size_t i = 0; i < count; i++, text++) {
    text = take_integer(text, &ids[i]);
    if (!text || (*text && *text != ' ')) return FAIL(error, "not a list of ids");
  }
  *list = (IdList){ids, (int)count};
  return true;
}

static bool parse_text(Model *model, const char *text, const char **member, Error *error) {
  *member = model_copy_string(model, text, error);
  return *member != NULL;
}

static bool parse(Model *model, const Row *row, const char *text, void *member, Error *error) {
  switch (row->kind) {
  case KIND_INTEGER: return parse_integer(text, member, error);
  case KIND_REAL: return parse_real(text, member, error);
  case KIND_IDS: return parse_ids(model, text, member, error);
  case KIND_TEXT: return parse_text(model, text, member, error);
  default: return parse_word(row, text, member, error);
  }
}

static bool set_defaults(Model *model, const Group *groups, void *object, Error *error) {
  for (const Group *group = groups; group->rows; group++)
    for (const Row *row = group->rows; row->name; row++)
      if (!parse(model, row, row->absent ? row->absent : "",
                 (char *)object + group->offset + row->offset, error))
        return false;
  return true;
}

static const char *after_prefix(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool set_member(Model *model, const Group *groups, void *object, Field field, Error *error) {
  for (const Group *group = groups; group->rows; group++) {
    const char *name = after_prefix(field.name, group->prefix);
    for (const Row *row = group->rows; name && row->name; row++)
      if (strcmp(name, row->name) == 0)
        return parse(model, row, field.value, (char *)object + group->offset + row->offset, error);
  }
  return FAIL(error, "this version of xfrun does not know it");
}

// For a name that begins with the prefix and a number in its one plain spelling, what follows.
static const char *after_index(const char *name, const char *prefix, int32_t *index) {
  name = after_prefix(name, prefix);
  if (!name || name[0] == '-' || (name[0] == '0' && isdigit((unsigned char)name[1]))) return NULL;
  return take_integer(name, index);
}

// Makes room for a label or a task, if the field stands for one. Counting them this way, rather
// than trusting their numbers, ties the memory to the size of the file.
static bool reserve(Model *model, const char *name, Error *error) {
  int32_t index;
  const char *rest = after_index(name, "labels.", &index);
  if (rest && !*rest) return model_add_label(model, "", error);
  rest = after_index(name, "tasks.", &index);
  if (!rest || strcmp(rest, ".name") != 0) return true;
  Task task = {0};
  return set_defaults(model, TASK_GROUPS, &task, error) && model_add_task(model, task, error);
}

static bool set_field(Model *model, Field field, Error *error) {
  static const char GAP[] = "the numbering has a gap";
  int32_t index;
  const char *rest = after_index(field.name, "labels.", &index);
  if (rest && !*rest)
    return index < model->label_count ? parse_text(model, field.value, &model->labels[index], error)
                                      : FAIL(error, GAP);
  rest = after_index(field.name, "tasks.", &index);
  if (!rest || *rest != '.') return set_member(model, MODEL_GROUPS, model, field, error);
  if (index >= model->task_count) return FAIL(error, GAP);
  field.name = rest + 1;
  return set_member(model, TASK_GROUPS, &model->tasks[index], field, error);
}

bool description_read(Model *model, const Field *fields, int count, Error *error) {
  if (!set_defaults(model, MODEL_GROUPS, model, error)) return false;
  for (int i = 0; i < count; i++)
    if (!reserve(model, fields[i].name, error)) return false;
  for (int i = 0; i < count; i++)
    if (!set_field(model, fields[i], error))
      return FAIL_IN(error, "description field %s", fields[i].name);
  return true;
}
