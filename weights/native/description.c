// The names, words and defaults here are part of the file format and never change. A new field's
// default must mean what files without it have always meant.
#include "weights/native/description.h"

#include "base/printing.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
  KIND_INTEGER,
  KIND_REAL,
  KIND_FLAG,
  KIND_WORD,
  KIND_IDS,
  KIND_REALS,
  KIND_TEXT,
  KIND_STRINGS,
  KIND_LAYERS,  // one member of each LayerSpec, up to the last that is not 0
} Kind;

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
    [POOL_NONE] = "none", [POOL_MEAN] = "mean", [POOL_FIRST] = "first",
    [POOL_MAX] = "max",   [POOL_LAST] = "last", NULL};
static const char *const LANGUAGES[] = {[LANGUAGES_NONE] = "none",
                                        [LANGUAGES_ADDED] = "added",
                                        [LANGUAGES_LEAD] = "lead",
                                        [LANGUAGES_TARGET_LEADS] = "target_leads",
                                        NULL};
static const char *const INPUTS[] = {
    [INPUT_TOKENS] = "tokens", [INPUT_AUDIO] = "audio", [INPUT_FRAMES] = "frames", NULL};
static const char *const FRONT_NORMS[] = {[FRONT_NORM_NONE] = "none",
                                          [FRONT_NORM_TIME] = "time",
                                          [FRONT_NORM_CHANNELS] = "channels",
                                          NULL};
static const char *const FILTERS[] = {[FILTER_NONE] = "none",
                                      [FILTER_BILINEAR] = "bilinear",
                                      [FILTER_BICUBIC] = "bicubic",
                                      [FILTER_LANCZOS] = "lanczos",
                                      NULL};

#define ROW(type, member, kind, absent, words) \
  { #member, offsetof(type, member), kind, absent, words }
#define INTEGER(type, member, absent) ROW(type, member, KIND_INTEGER, absent, NULL)
#define REAL(type, member, absent) ROW(type, member, KIND_REAL, absent, NULL)
#define FLAG(type, member) ROW(type, member, KIND_FLAG, "false", FLAGS)
#define WORD(type, member, absent, words) ROW(type, member, KIND_WORD, absent, words)
#define TEXT(type, member, absent) ROW(type, member, KIND_TEXT, absent, NULL)
// NOLINTBEGIN(bugprone-macro-parentheses): offsetof takes none around a member
#define ITEM(type, member, i, kind, absent, words) \
  { #member "." #i, offsetof(type, member[i]), kind, absent, words }
// NOLINTEND(bugprone-macro-parentheses)
#define THREE(type, member, ...)                                          \
  ITEM(type, member, 0, __VA_ARGS__), ITEM(type, member, 1, __VA_ARGS__), \
      ITEM(type, member, 2, __VA_ARGS__)
#define EIGHT(type, member, ...)                                              \
  THREE(type, member, __VA_ARGS__), ITEM(type, member, 3, __VA_ARGS__),       \
      ITEM(type, member, 4, __VA_ARGS__), ITEM(type, member, 5, __VA_ARGS__), \
      ITEM(type, member, 6, __VA_ARGS__), ITEM(type, member, 7, __VA_ARGS__)
#define LAYERS(name, member) \
  { name, offsetof(StackSpec, layer) + offsetof(LayerSpec, member), KIND_LAYERS, "", NULL }

static const Row MODEL_ROWS[] = {TEXT(Model, family, ""), {0}};
static const Row PRESET_ROWS[] = {TEXT(Preset, name, NULL), TEXT(Preset, prefix, ""), {0}};

static const Row STACK_ROWS[] = {
    INTEGER(StackSpec, vocabulary, "0"),
    INTEGER(StackSpec, layers, "0"),
    INTEGER(StackSpec, width, "0"),
    INTEGER(StackSpec, heads, "0"),
    INTEGER(StackSpec, kv_heads, "0"),
    INTEGER(StackSpec, head_size, "0"),
    INTEGER(StackSpec, ff_size, "0"),
    INTEGER(StackSpec, max_positions, "0"),
    INTEGER(StackSpec, position_offset, "0"),
    REAL(StackSpec, embedding_scale, "1"),
    REAL(StackSpec, attention_scale, "1"),
    REAL(StackSpec, attention_cap, "0"),
    INTEGER(StackSpec, long_after, "0"),
    FLAG(StackSpec, chosen_sum_to_one),
    WORD(StackSpec, input, "tokens", INPUTS),
    LAYERS("windows", window),
    LAYERS("rotations", rotation),
    LAYERS("experts", experts),
    LAYERS("chosen", chosen),
    LAYERS("ff_sizes", ff_size),
    {0},
};

static const Row SPEC_ROWS[] = {
    WORD(ModelSpec, norm, "none", NORMS),
    REAL(ModelSpec, norm_epsilon, "0"),
    FLAG(ModelSpec, post_norm),
    WORD(ModelSpec, activation, "none", ACTIVATIONS),
    FLAG(ModelSpec, attention_scale_by_layer),
    REAL(ModelSpec, output_scale, "1"),
    REAL(ModelSpec, output_cap, "0"),
    FLAG(ModelSpec, norm_after_rotation),
    WORD(ModelSpec, languages, "none", LANGUAGES),
    INTEGER(ModelSpec, relative_max_distance, "0"),
    REAL(ModelSpec, rotary_scale, "1"),
    INTEGER(ModelSpec, position_pad_id, "-1"),
    INTEGER(ModelSpec, masked_id, "-1"),
    WORD(ModelSpec, head, "none", HEADS),
    WORD(ModelSpec, head_activation, "none", ACTIVATIONS),
    THREE(ModelSpec, later_activations, KIND_WORD, "none", ACTIVATIONS),
    FLAG(ModelSpec, head_reads_mean),
    FLAG(ModelSpec, multi_label),
    FLAG(ModelSpec, causal_encoder),
    INTEGER(ModelSpec, vector_width, "0"),
    INTEGER(ModelSpec, image.patch, "0"),
    INTEGER(ModelSpec, image.channels, "0"),
    INTEGER(ModelSpec, image.height, "0"),
    INTEGER(ModelSpec, image.width, "0"),
    WORD(ModelSpec, image.filter, "none", FILTERS),
    INTEGER(ModelSpec, image.resized_height, "0"),
    INTEGER(ModelSpec, image.resized_width, "0"),
    INTEGER(ModelSpec, image.shorter_side, "0"),
    THREE(ModelSpec, image.mean, KIND_REAL, "0", NULL),
    THREE(ModelSpec, image.deviation, KIND_REAL, "0", NULL),
    INTEGER(ModelSpec, speech.bands, "0"),
    INTEGER(ModelSpec, speech.untimed_id, "0"),
    INTEGER(ModelSpec, speech.silence_id, "0"),
    INTEGER(ModelSpec, speech.hint_id, "0"),
    INTEGER(ModelSpec, speech.latest_start, "0"),
    INTEGER(ModelSpec, speech.transcribe_id, "0"),
    INTEGER(ModelSpec, speech.translate_id, "0"),
    INTEGER(ModelSpec, speech.first_language_id, "0"),
    INTEGER(ModelSpec, speech.language_count, "0"),
    INTEGER(ModelSpec, speech.language_id, "0"),
    FLAG(ModelSpec, speech.translates),
    ROW(ModelSpec, speech.alignment_heads, KIND_IDS, "", NULL),
    INTEGER(ModelSpec, ctc.units, "0"),
    INTEGER(ModelSpec, ctc.blank_id, "0"),
    INTEGER(ModelSpec, ctc.bands, "0"),
    INTEGER(ModelSpec, ctc.convolutions, "0"),
    EIGHT(ModelSpec, ctc.taps, KIND_INTEGER, "0", NULL),
    EIGHT(ModelSpec, ctc.strides, KIND_INTEGER, "0", NULL),
    EIGHT(ModelSpec, ctc.channels, KIND_INTEGER, "0", NULL),
    WORD(ModelSpec, ctc.norm, "none", FRONT_NORMS),
    WORD(ModelSpec, ctc.front_activation, "none", ACTIVATIONS),
    WORD(ModelSpec, ctc.layer_activation, "none", ACTIVATIONS),
    INTEGER(ModelSpec, ctc.position_taps, "0"),
    INTEGER(ModelSpec, ctc.position_groups, "0"),
    INTEGER(ModelSpec, ctc.filter_taps, "0"),
    INTEGER(ModelSpec, ctc.chunk, "0"),
    INTEGER(ModelSpec, ctc.reverse_layers, "0"),
    REAL(ModelSpec, ctc.reverse_weight, "0"),
    FLAG(ModelSpec, ctc.normalizes),
    FLAG(ModelSpec, ctc.causal),
    FLAG(ModelSpec, ctc.streams),
    FLAG(ModelSpec, regression),
    WORD(ModelSpec, pooling, "mean", POOLINGS),
    FLAG(ModelSpec, normalize),
    INTEGER(ModelSpec, max_input_tokens, "0"),
    FLAG(ModelSpec, truncates_left),
    FLAG(ModelSpec, overflows_fp16),
    FLAG(ModelSpec, dequantize),
    {0},
};

_Static_assert(sizeof(LayerSpec) == 20 &&
                   sizeof(ModelSpec) - 2 * sizeof(LayerSpec[MAX_LAYERS]) == 496,
               "a new member needs a row above, or `convert` would lose it");

// A table's rows, for one struct inside a Model or a Preset.
typedef struct {
  const char *prefix;
  size_t offset;
  const Row *rows;  // NULL for Settings, whose own table says what is stored
} Group;

static const Group MODEL_GROUPS[] = {
    {"", 0, MODEL_ROWS},
    {"encoder.", offsetof(Model, spec.encoder), STACK_ROWS},
    {"decoder.", offsetof(Model, spec.decoder), STACK_ROWS},
    {"", offsetof(Model, spec), SPEC_ROWS},
    {"search.", offsetof(Model, search), NULL},
    {0},
};
static const Group PRESET_GROUPS[] = {
    {"", 0, PRESET_ROWS}, {"search.", offsetof(Preset, search), NULL}, {0}};

// A setting is absent while it has the value of settings_defaults().
static bool row_at(const Group *group, int *index, Row *row) {
  static const Kind KINDS[] = {
      [SETTING_FLAG] = KIND_FLAG,  [SETTING_INTEGER] = KIND_INTEGER, [SETTING_REAL] = KIND_REAL,
      [SETTING_WORD] = KIND_WORD,  [SETTING_TEXT] = KIND_TEXT,       [SETTING_TEXTS] = KIND_STRINGS,
      [SETTING_ID] = KIND_INTEGER, [SETTING_IDS] = KIND_IDS,         [SETTING_SEQUENCES] = KIND_IDS,
      [SETTING_REALS] = KIND_REALS};
  if (group->rows) return (*row = group->rows[*index]).name != NULL;
  while (*index < SETTING_COUNT && !SETTINGS[*index].stored) ++*index;
  if (*index == SETTING_COUNT) return false;
  const Setting *setting = &SETTINGS[*index];
  *row = (Row){setting->stored, setting->offset, KINDS[setting->type], "",
               setting->type == SETTING_FLAG ? FLAGS : setting->words};
  return true;
}

static int *layer_member(const void *first, int layer) {
  return (int *)((char *)first + (size_t)layer * sizeof(LayerSpec));
}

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

static void print_reals(FILE *out, const Reals *list) {
  for (int i = 0; i < list->count; i++) {
    if (i) fputc(' ', out);
    print_real(out, list->values[i]);
  }
}

static void print_layers(FILE *out, const void *first) {
  int count = MAX_LAYERS;
  while (count && !*layer_member(first, count - 1)) count--;
  for (int i = 0; i < count; i++) fprintf(out, i ? " %d" : "%d", *layer_member(first, i));
}

// With a space between two, and %XX for each byte that is not plainly visible in ASCII.
static void print_strings(FILE *out, const Strings *list) {
  for (int i = 0; i + 1 < list->size; i++) {
    uint8_t byte = (uint8_t)list->bytes[i];
    if (byte && (byte <= ' ' || byte > '~' || byte == '%'))
      fprintf(out, "%%%02X", byte);
    else
      fputc(byte ? byte : ' ', out);
  }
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
  case KIND_REALS: print_reals(out, member); break;
  case KIND_TEXT:
    if (*(const char *const *)member) fputs(*(const char *const *)member, out);
    break;
  case KIND_LAYERS: print_layers(out, member); break;
  case KIND_STRINGS: print_strings(out, member); break;
  }
  return printing_end(out, error);
}

static bool write_groups(const Group *groups, const void *object, const char *prefix,
                         FieldSink sink, void *context, Error *error) {
  const Settings usual = settings_defaults();
  Row row;
  for (const Group *group = groups; group->prefix; group++) {
    for (int i = 0; row_at(group, &i, &row); i++) {
      char name[96];
      snprintf(name, sizeof name, "%s%s%s", prefix, group->prefix, row.name);
      Text value = {0}, absent = {0};
      bool ok =
          print_value(&row, (const char *)object + group->offset + row.offset, &value, error) &&
          (group->rows || print_value(&row, (const char *)&usual + row.offset, &absent, error));
      if (!group->rows) row.absent = absent.bytes;
      bool is_default = ok && row.absent && strcmp(value.bytes, row.absent) == 0;
      ok = ok && (is_default || sink(context, (Field){name, value.bytes}, error));
      free(value.bytes);
      free(absent.bytes);
      if (!ok) return false;
    }
  }
  return true;
}

bool description_write(const Model *model, FieldSink sink, void *context, Error *error) {
  bool ok = write_groups(MODEL_GROUPS, model, "", sink, context, error);
  char name[32];
  for (int i = 0; ok && i < model->preset_count; i++) {
    snprintf(name, sizeof name, "tasks.%d.", i);
    ok = write_groups(PRESET_GROUPS, &model->presets[i], name, sink, context, error);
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

static bool parse_layers(Model *model, const char *text, void *first, Error *error) {
  IdList list;
  if (!parse_ids(model, text, &list, error)) return false;
  if (list.count > MAX_LAYERS) return FAIL(error, "more than %d layers", MAX_LAYERS);
  for (int i = 0; i < list.count; i++) *layer_member(first, i) = list.ids[i];
  return true;
}

static bool parse_reals(Model *model, const char *text, Reals *list, Error *error) {
  float *values = model_allocate(model, (strlen(text) / 2 + 1) * sizeof *values, error);
  *list = (Reals){values, 0};
  for (char *end; values && *text; text = end) {
    values[list->count++] = strtof(text, &end);
    if (end == text || (*end && *end != ' ')) return FAIL(error, "not a list of numbers");
  }
  return values != NULL;
}

static bool parse_strings(Model *model, const char *text, Strings *list, Error *error) {
  if (strlen(text) > 1 << 24) return FAIL(error, "too long");
  char *bytes = model_allocate(model, strlen(text) + 1, error);
  int size = 0;
  for (; bytes && *text; text++) {
    bytes[size++] = (char)(*text == ' ' ? 0 : *text);
    if (*text != '%') continue;
    if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
      return FAIL(error, "a %% needs two hexadecimal digits");
    bytes[size - 1] = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
    text += 2;
  }
  *list = (Strings){bytes, size ? size + 1 : 0};
  return bytes != NULL;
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
  case KIND_LAYERS: return parse_layers(model, text, member, error);
  case KIND_REALS: return parse_reals(model, text, member, error);
  case KIND_STRINGS: return parse_strings(model, text, member, error);
  case KIND_TEXT: return parse_text(model, text, member, error);
  default: return parse_word(row, text, member, error);
  }
}

static bool set_defaults(Model *model, const Group *groups, void *object, Error *error) {
  for (const Group *group = groups; group->prefix; group++) {
    if (!group->rows) *(Settings *)((char *)object + group->offset) = settings_defaults();
    for (const Row *row = group->rows; row && row->name; row++)
      if (!parse(model, row, row->absent ? row->absent : "",
                 (char *)object + group->offset + row->offset, error))
        return false;
  }
  return true;
}

static const char *after_prefix(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool set_member(Model *model, const Group *groups, void *object, Field field, Error *error) {
  Row row;
  for (const Group *group = groups; group->prefix; group++) {
    const char *name = after_prefix(field.name, group->prefix);
    for (int i = 0; name && row_at(group, &i, &row); i++)
      if (strcmp(name, row.name) == 0)
        return parse(model, &row, field.value, (char *)object + group->offset + row.offset, error);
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
  Preset preset = {0};
  return set_defaults(model, PRESET_GROUPS, &preset, error) &&
         model_add_preset(model, preset, error);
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
  if (index >= model->preset_count) return FAIL(error, GAP);
  field.name = rest + 1;
  return set_member(model, PRESET_GROUPS, &model->presets[index], field, error);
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
