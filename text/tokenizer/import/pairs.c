// The template for a pair of texts, from a class or from tokenizer.json's post-processor.
#include "text/tokenizer/import/draft.h"

static bool add_word(Draft *draft, const char *word) {
  return draft_append(draft, "pair", "s", word);
}

static bool drop_template(Draft *draft) {
  json_object_del(draft->recipe, "pair");
  return true;
}

// The reference gives a model segment ids only if the tokenizer lists them among its inputs.
static bool sends_segments(const Draft *draft, bool by_default) {
  const json_t *names = json_object_get(draft->config, "model_input_names");
  if (draft->one_segment) return false;
  if (!json_is_array(names)) return by_default;
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (name && strcmp(name, "token_type_ids") == 0) return true;
  }
  return false;
}

bool pairs_from_layout(Draft *draft, const char *layout, int64_t opening, int64_t closing) {
  bool ok = drop_template(draft);
  for (const char *part = layout; ok && *part; part++) {
    int64_t id = *part == '[' ? opening : closing;
    if (*part == 'A' || *part == 'B')
      ok = add_word(draft, *part == 'A' ? "text" : "second_text");
    else if (*part == '|')
      ok = !sends_segments(draft, !draft->follows_file) || add_word(draft, "segment");
    else if (id >= 0)
      ok = draft_append(draft, "pair", "I", (json_int_t)id);
  }
  return ok;
}

static bool add_special(Draft *draft, const json_t *processor, const char *name, bool *usable) {
  const json_t *token = json_object_get(json_object_get(processor, "special_tokens"), name);
  const json_t *ids = json_object_get(token, "ids");
  *usable &= json_array_size(ids) > 0 && json_array_size(ids) <= MAX_TEMPLATE;
  for (size_t i = 0; *usable && i < json_array_size(ids); i++) {
    double id = json_number_value(json_array_get(ids, i));
    *usable = id >= 0 && id < MAX_TOKEN_IDS;
    if (*usable && !draft_append(draft, "pair", "i", (int)id)) return false;
  }
  return true;
}

// A template that a recipe cannot hold, such as one with a third segment, is left out: single texts
// do not need it.
bool pairs_from_processor(Draft *draft, const json_t *processor) {
  const json_t *parts = json_object_get(processor, "pair");
  bool ok = drop_template(draft), usable = true, segments = sends_segments(draft, false);
  int segment = 0, firsts = 0, seconds = 0;
  for (size_t i = 0; ok && usable && i < json_array_size(parts); i++) {
    const json_t *special = json_object_get(json_array_get(parts, i), "SpecialToken");
    const json_t *part = special ? special : json_object_get(json_array_get(parts, i), "Sequence");
    const char *name = field_text(part, "id", "");
    int type = segments ? field_number(part, "type_id", 0) : 0;
    usable = type >= segment && type <= (i > 0) && i < MAX_TEMPLATE;
    if (type > segment) ok = add_word(draft, "segment");
    segment = type;
    bool first = strcmp(name, "A") == 0;
    if (!special) ++*(first ? &firsts : &seconds);
    ok = ok && (special ? add_special(draft, processor, name, &usable)
                        : add_word(draft, first ? "text" : "second_text"));
  }
  usable &= firsts == 1 && seconds == 1 &&
            json_array_size(json_object_get(draft->recipe, "pair")) <= MAX_TEMPLATE;
  return ok && (usable || drop_template(draft));
}
