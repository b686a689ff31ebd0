#include "weights/families/family.h"

#include "base/names.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const Family *const GROUPS[] = {
    T5_FAMILIES,      BART_FAMILIES,    GPT2_FAMILIES,    LLAMA_FAMILIES, GEMMA_FAMILIES,
    HUNYUAN_FAMILIES, PHI3_FAMILIES,    MIXTURE_FAMILIES, BERT_FAMILIES,  MODERNBERT_FAMILIES,
    VIT_FAMILIES,     WHISPER_FAMILIES, WAV2VEC2_FAMILIES};

// The first ending that matches counts.
static const struct {
  const char *ending;
  ModelClass class;
} CLASSES[] = {
    {"ForSequenceClassification", CLASS_SEQUENCE},
    {"ForImageClassification", CLASS_SEQUENCE},
    {"ForTokenClassification", CLASS_TOKEN},
    {"ForCTC", CLASS_CTC},
    {"EncoderModel", CLASS_ENCODER},
    {"ForConditionalGeneration", CLASS_PLAIN},
    {"ForCausalLM", CLASS_PLAIN},
    {"ForMaskedLM", CLASS_PLAIN},
    {"ForPreTraining", CLASS_PLAIN},
    {"Model", CLASS_PLAIN},
};

static const char *const UNIMPLEMENTED[] = {"pruned_heads", NULL};
// These turn an encoder into a decoder, and change nothing in a model that has one.
static const char *const UNIMPLEMENTED_IN_ENCODERS[] = {"add_cross_attention", "is_decoder", NULL};

static const Family *find_family(Config *config) {
  const char *type = config_string(config, "model_type", NULL);
  char known[512] = "";
  for (size_t i = 0; i < sizeof GROUPS / sizeof GROUPS[0]; i++) {
    for (const Family *family = GROUPS[i]; family->model_type; family++) {
      if (type && strcmp(type, family->model_type) == 0) return family;
      names_add(known, sizeof known, family->model_type);
    }
  }
  if (type)
    config_fail(config, "xfrun does not implement the architecture '%.80s'; it has %s", type,
                known);
  config_fail(config, "model_type is missing");
  return NULL;
}

// Whether a class's name is the model type's, as "XLMRobertaModel" is that of "xlm-roberta".
static bool is_family_class(const Family *family, const char *name) {
  static const char *const RESTS[] = {"For", "Model", "EncoderModel", "MTModel", "LMHeadModel"};
  const char *stem = family->class_stem ? family->class_stem : family->model_type;
  for (const char *letter = stem; *letter; letter++)
    if (isalnum((unsigned char)*letter) && tolower((unsigned char)*name++) != *letter) return false;
  for (size_t i = 0; i < sizeof RESTS / sizeof *RESTS; i++)
    if (strncmp(name, RESTS[i], strlen(RESTS[i])) == 0) return true;
  return false;
}

// auto_map offers Python code, which transformers passes over for a model type that it knows. It
// matters only if the checkpoint was saved from a class of that code.
static void refuse_own_code(const Family *family, Config *config) {
  const char *name = json_string_value(json_array_get(config_get(config, "architectures"), 0));
  if (name && !is_family_class(family, name) && json_object_size(config_get(config, "auto_map")))
    config_fail(config, "xfrun does not implement '%.80s', the checkpoint's own code in auto_map",
                name);
}

static ModelClass find_class(const Family *family, Config *config) {
  const char *name = json_string_value(json_array_get(config_get(config, "architectures"), 0));
  if (!name) return CLASS_PLAIN;
  for (size_t i = 0; i < sizeof CLASSES / sizeof *CLASSES; i++) {
    if (!name_ends_with(name, CLASSES[i].ending)) continue;
    if (family->classes & CLASSES[i].class) return CLASSES[i].class;
    break;
  }
  config_fail(config, "xfrun does not implement the architecture '%.80s'", name);
  return CLASS_PLAIN;
}

static void read_labels(Model *model, Config *config) {
  const char *problem = config_string(config, "problem_type", "single_label_classification");
  model->spec.regression = strcmp(problem, "regression") == 0;
  model->spec.multi_label = strcmp(problem, "multi_label_classification") == 0;
  if (!model->spec.regression && !model->spec.multi_label &&
      strcmp(problem, "single_label_classification") != 0)
    config_refuse(config, "problem_type");
  Config labels = config_enter(config, config_get(config, "id2label"), "id2label");
  for (size_t i = 0; i < json_object_size(labels.json) && !labels.failed; i++) {
    char key[24];
    snprintf(key, sizeof key, "%zu", i);
    const char *label = json_string_value(config_get(&labels, key));
    if (!label) config_fail(&labels, "id2label has no name for label %s", key);
    labels.failed = !label || !model_add_label(model, label, config->error);
  }
  config_leave(config, &labels);
}

const Family *family_describe(Model *model, Config *config) {
  const Family *family = find_family(config);
  if (!family) return NULL;
  ModelClass class = find_class(family, config);
  config_refuse_if_set(config, UNIMPLEMENTED);
  refuse_own_code(family, config);
  model->family = family->model_type;
  const char *trained = config_string(config, "dtype", config_string(config, "torch_dtype", ""));
  model->spec.overflows_fp16 = strcmp(trained, "bfloat16") == 0;
  family->describe(&model->spec, config, class, family->traits);
  if (!model->spec.decoder.vocabulary) config_refuse_if_set(config, UNIMPLEMENTED_IN_ENCODERS);
  if (model->spec.head != HEAD_NONE) read_labels(model, config);
  return config->failed ? NULL : family;
}

void family_split_heads(StackSpec *stack, Config *config, const char *heads_key) {
  stack->heads = stack->kv_heads = config_size(config, heads_key, REQUIRED);
  stack->head_size = stack->width / stack->heads;
  if (stack->width % stack->heads)
    config_fail(config, "%s is %d, which does not divide the width, %d", heads_key, stack->heads,
                stack->width);
  stack->attention_scale = (float)(1 / sqrt(stack->head_size));
}

int family_layers(Config *config, const char *key) {
  return config_whole(config, config_get(config, key), key, 1, MAX_LAYERS);
}

void family_read_layer_types(StackSpec *stack, Config *config, int window) {
  const json_t *types = config_get(config, "layer_types");
  if (types && json_array_size(types) != (size_t)stack->layers)
    config_fail(config, "layer_types must be a list with an entry for each of the %d layers",
                stack->layers);
  for (int i = 0; types && !config->failed && i < stack->layers; i++) {
    const char *type = json_string_value(json_array_get(types, (size_t)i));
    bool slides = type && strcmp(type, "sliding_attention") == 0;
    if (!slides && (!type || strcmp(type, "full_attention") != 0))
      config_fail(config, "xfrun does not implement '%.80s' in layer_types", type ? type : "");
    if (slides && !window)
      config_fail(config, "layer_types has sliding_attention, but no sliding_window is in use");
    stack->layer[i].window = slides ? window : 0;
  }
}
