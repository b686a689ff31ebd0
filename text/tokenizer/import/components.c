// Follows tokenizer.json component by component, for a tokenizer of no particular class. One that
// is not known here is refused by name.
#include "text/tokenizer/import/draft.h"

#include <stdio.h>
#include <stdlib.h>

typedef bool (*ReadComponent)(Draft *, const json_t *component, const char *type);

static bool is(const char *type, const char *name) { return strcmp(type, name) == 0; }

// Jansson limits the depth of what it parses, and so of this.
// NOLINTNEXTLINE(misc-no-recursion)
static bool read_each(Draft *draft, const json_t *component, const char *list, ReadComponent read) {
  if (!component || json_is_null(component)) return true;
  const char *type = field_text(component, "type", "without a type");
  if (!is(type, "Sequence")) return read(draft, component, type);
  const json_t *parts = json_object_get(component, list);
  for (size_t i = 0; i < json_array_size(parts); i++)
    if (!read_each(draft, json_array_get(parts, i), list, read)) return false;
  return true;
}

static bool read_part(Draft *draft, const char *field, const char *list, ReadComponent read) {
  return read_each(draft, json_object_get(draft->file, field), list, read);
}

static int base64_value(char digit) {
  if (digit >= 'A' && digit <= 'Z') return digit - 'A';
  if (digit >= 'a' && digit <= 'z') return digit - 'a' + 26;
  if (digit >= '0' && digit <= '9') return digit - '0' + 52;
  if (digit == '+') return 62;
  return digit == '/' ? 63 : -1;
}

static bool read_charsmap(Draft *draft, const json_t *component, const char *type) {
  if (!is(type, "Precompiled")) return true;
  Text *table = &draft->charsmap;
  if (table->length)
    return FAIL_UNSUPPORTED(draft, "two Precompiled normalizers are not supported");
  const char *digits = field_text(component, "precompiled_charsmap", "");
  if (!text_reserve(table, strlen(digits), draft->error)) return false;
  uint32_t bits = 0;
  for (int count = 0; *digits && *digits != '='; digits++) {
    int value = base64_value(*digits);
    if (value < 0) return FAIL(draft->error, "precompiled_charsmap is not base64");
    bits = bits << 6 | (uint32_t)value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    table->bytes[table->length++] = (char)(bits >> count);
  }
  return !table->length || charsmap_open(&(Charsmap){0}, text_slice(table), draft->error);
}

bool components_read_charsmap(Draft *draft) {
  return read_part(draft, "normalizer", "normalizers", read_charsmap);
}

// Adds a step with the component's "pattern" and one more field.
static bool add_with_pattern(Draft *draft, const char *list, const json_t *component,
                             const char *type, const char *field, const char *value) {
  const json_t *pattern = json_object_get(component, "pattern");
  const char *regex = field_text(pattern, "Regex", NULL);
  const char *text = field_text(pattern, "String", NULL);
  if (!regex && !text) return FAIL(draft->error, "a component has no pattern");
  Text translated = {0};
  bool ok = (!regex || steps_translate_regex(draft, regex, &translated)) &&
            draft_append(draft, list, "{ss ss ss sb}", "type", type, regex ? "regex" : "text",
                         regex ? translated.bytes : text, field, value, "invert",
                         field_flag(component, "invert", false));
  free(translated.bytes);
  return ok;
}

static bool add_replace(Draft *draft, const char *list, const json_t *component) {
  return add_with_pattern(draft, list, component, "replace", "with",
                          field_text(component, "content", ""));
}

static bool add_strip(Draft *draft, const json_t *component) {
  return (!field_flag(component, "strip_left", true) ||
          steps_replace(draft, "normalize", "\\A[" SPACE_CLASS "]+", "")) &&
         (!field_flag(component, "strip_right", true) ||
          steps_replace(draft, "normalize", "[" SPACE_CLASS "]++(*SKIP)\\z", ""));
}

static bool add_nmt(Draft *draft) {
  return steps_replace(draft, "normalize", "[\\x01-\\x08\\x0B\\x0E-\\x1F\\x7F\\x8F\\x9F]", "") &&
         steps_replace(draft, "normalize",
                       "[\\t\\n\\f\\r\\x{1680}\\x{200B}-\\x{200F}\\x{2028}\\x{2029}\\x{2581}"
                       "\\x{FEFF}\\x{FFFD}]",
                       " ");
}

// A component without settings, and the step that it is.
typedef struct {
  const char *type, *step;
} Plain;

static bool add_plain(Draft *draft, const char *list, const Plain *known, const char *part,
                      const char *type) {
  for (; known->type; known++)
    if (is(type, known->type)) return draft_append(draft, list, "{ss}", "type", known->step);
  return FAIL_UNSUPPORTED(draft, "the %s %s is not supported", part, type);
}

static bool read_normalizer(Draft *draft, const json_t *component, const char *type) {
  static const Plain PLAIN[] = {
      {"NFC", "nfc"},   {"NFD", "nfd"},         {"NFKC", "nfkc"},
      {"NFKD", "nfkd"}, {"ByteLevel", "bytes"}, {"Lowercase", "lowercase"},
      {NULL, NULL}};
  if (is(type, "Precompiled")) return steps_charsmap(draft);
  if (is(type, "Replace")) return add_replace(draft, "normalize", component);
  if (is(type, "Strip")) return add_strip(draft, component);
  if (is(type, "StripAccents")) return steps_replace(draft, "normalize", "\\p{M}", "");
  if (is(type, "Nmt")) return add_nmt(draft);
  if (is(type, "Prepend"))
    return draft_append(draft, "normalize", "{ss ss}", "type", "prepend", "with",
                        field_text(component, "prepend", ""));
  if (is(type, "BertNormalizer"))
    return steps_bert_normalizer(draft, component, field_flag(component, "lowercase", true),
                                 field_flag(component, "handle_chinese_chars", true));
  return add_plain(draft, "normalize", PLAIN, "normalizer", type);
}

static bool read_behavior(Draft *draft, const json_t *component, const char **keep) {
  static const Plain BEHAVIORS[] = {{"Removed", "none"},
                                    {"Isolated", "alone"},
                                    {"MergedWithPrevious", "with_previous"},
                                    {"MergedWithNext", "with_next"},
                                    {"Contiguous", "runs"}};
  const char *behavior = field_text(component, "behavior", "Isolated");
  for (size_t i = 0; i < sizeof BEHAVIORS / sizeof *BEHAVIORS; i++) {
    *keep = BEHAVIORS[i].step;
    if (is(behavior, BEHAVIORS[i].type)) return true;
  }
  return FAIL_UNSUPPORTED(draft, "the split behavior %s is not supported", behavior);
}

static const char *prepend_scheme(const json_t *metaspace) {
  if (!field_flag(metaspace, "add_prefix_space", true)) return "never";
  return field_text(metaspace, "prepend_scheme", "always");
}

static bool read_pre_tokenizer(Draft *draft, const json_t *component, const char *type) {
  const char *keep;
  if (!read_behavior(draft, component, &keep)) return false;
  if (is(type, "Split")) return add_with_pattern(draft, "cut", component, "split", "keep", keep);
  if (is(type, "Punctuation")) return steps_split(draft, PUNCTUATION_REGEX, keep);
  if (is(type, "BertPreTokenizer")) return steps_bert_words(draft);
  if (is(type, "WhitespaceSplit")) return steps_whitespace_split(draft);
  if (is(type, "Whitespace"))
    return steps_whitespace_split(draft) && steps_split(draft, "[\\w\\u200C\\u200D]+", "alone");
  if (is(type, "Digits"))
    return steps_split(draft, "\\p{N}",
                       field_flag(component, "individual_digits", false) ? "alone" : "runs");
  if (is(type, "CharDelimiterSplit"))
    return draft_append(draft, "cut", "{ss ss ss}", "type", "split", "text",
                        field_text(component, "delimiter", ""), "keep", "none");
  if (is(type, "ByteLevel"))
    return steps_byte_level(draft, field_flag(component, "add_prefix_space", true),
                            field_flag(component, "use_regex", true));
  if (is(type, "Metaspace"))
    return steps_metaspace(draft, field_text(component, "replacement", SPACE_MARK),
                           prepend_scheme(component), field_flag(component, "split", true));
  return FAIL_UNSUPPORTED(draft, "the pre-tokenizer %s is not supported", type);
}

static bool add_decoder_strip(Draft *draft, const json_t *component) {
  const char *content = field_text(component, "content", "");
  unsigned character = (unsigned)utf8_character(content);
  int start = field_number(component, "start", 0), stop = field_number(component, "stop", 0);
  char front[64], back[64];
  snprintf(front, sizeof front, "\\A\\x{%X}{1,%d}", character, start);
  snprintf(back, sizeof back, "\\x{%X}{1,%d}\\z", character, stop);
  return (!start || steps_replace(draft, "decode", front, "")) &&
         (!stop || steps_replace(draft, "decode", back, ""));
}

static bool read_decoder(Draft *draft, const json_t *component, const char *type) {
  static const Plain PLAIN[] = {
      {"ByteLevel", "bytes"}, {"ByteFallback", "byte_fallback"}, {"Fuse", "fuse"}, {NULL, NULL}};
  if (is(type, "Replace")) return add_replace(draft, "decode", component);
  if (is(type, "Strip")) return add_decoder_strip(draft, component);
  if (is(type, "Metaspace"))
    return steps_decode_metaspace(draft, field_text(component, "replacement", SPACE_MARK),
                                  prepend_scheme(component));
  if (is(type, "WordPiece"))
    return steps_decode_wordpiece(draft, field_text(component, "prefix", "##"),
                                  field_flag(component, "cleanup", true));
  return add_plain(draft, "decode", PLAIN, "decoder", type);
}

static bool read_decoders(Draft *draft) {
  if (json_is_object(json_object_get(draft->file, "decoder")))
    return read_part(draft, "decoder", "decoders", read_decoder);
  return draft_append(draft, "decode", "{ss ss ss ss}", "type", "replace", "regex", "\\A", "with",
                      " ", "on", "rest");
}

static bool add_template_id(Draft *draft, const json_t *id) {
  double number = json_is_number(id) ? json_number_value(id) : -1;
  if (number < 0 || number >= MAX_TOKEN_IDS)
    return FAIL(draft->error, "the post-processor has a special token without a valid id");
  return draft_append(draft, "input", "i", (int)number);
}

// `inner` is the template so far, which takes the place of the text.
static bool add_template_text(Draft *draft, json_t *inner) {
  json_t *input = json_object_get(draft->recipe, "input");
  if (json_array_size(input) > MAX_TEMPLATE) return FAIL(draft->error, "the template is too long");
  return json_array_extend(input, inner) == 0 || FAIL_MEMORY(draft->error);
}

static bool add_template_parts(Draft *draft, const json_t *component, json_t *inner) {
  const json_t *parts = json_object_get(component, "single");
  for (size_t i = 0; i < json_array_size(parts); i++) {
    const json_t *special = json_object_get(json_array_get(parts, i), "SpecialToken");
    if (!special && !add_template_text(draft, inner)) return false;
    if (!special) continue;
    const json_t *token = json_object_get(json_object_get(component, "special_tokens"),
                                          field_text(special, "id", ""));
    const json_t *ids = json_object_get(token, "ids");
    for (size_t j = 0; j == 0 || j < json_array_size(ids); j++)
      if (!add_template_id(draft, json_array_get(ids, j))) return false;
  }
  return true;
}

// Of two templates around each other, only what they make of a single text is known here.
static bool add_pair_template(Draft *draft, const json_t *component, const char *type,
                              bool nested) {
  if (nested || is(type, "TemplateProcessing"))
    return pairs_from_processor(draft, nested ? NULL : component);
  const json_t *single = json_object_get(draft->recipe, "input");
  return pairs_from_layout(draft, is(type, "BertProcessing") ? BERT_PAIR : ROBERTA_PAIR,
                           json_integer_value(json_array_get(single, 0)),
                           json_integer_value(json_array_get(single, 2)));
}

static bool read_post_processor(Draft *draft, const json_t *component, const char *type) {
  if (is(type, "ByteLevel")) return true;  // it only trims spans
  bool general = is(type, "TemplateProcessing");
  if (!general && !is(type, "BertProcessing") && !is(type, "RobertaProcessing"))
    return FAIL_UNSUPPORTED(draft, "the post-processor %s is not supported", type);
  json_t *inner = json_incref(json_object_get(draft->recipe, "input"));
  bool ok = draft_set(draft, "input", "[]");
  if (general)
    ok = ok && add_template_parts(draft, component, inner);
  else
    ok = ok && add_template_id(draft, json_array_get(json_object_get(component, "cls"), 1)) &&
         add_template_text(draft, inner) &&
         add_template_id(draft, json_array_get(json_object_get(component, "sep"), 1));
  ok = ok && add_pair_template(draft, component, type, json_array_size(inner) > 1);
  json_decref(inner);
  return ok;
}

bool components_template(Draft *draft) {
  return draft_set(draft, "input", "[s]", "text") && pairs_from_layout(draft, "AB", -1, -1) &&
         read_part(draft, "post_processor", "processors", read_post_processor);
}

static int unknown_id(const Draft *draft, const json_t *model) {
  const char *token = field_text(model, "unk_token", NULL);
  return token ? vocabulary_find(&draft->index, slice_of(token)) : -1;
}

static bool read_bpe(Draft *draft, const json_t *model) {
  static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
  for (int i = 0; i < 2; i++)
    if (*field_text(model, AFFIXES[i], ""))
      return FAIL_UNSUPPORTED(draft, "BPE with %s is not supported", AFFIXES[i]);
  if (json_number_value(json_object_get(model, "dropout")) > 0)
    return FAIL_UNSUPPORTED(draft, "BPE with dropout is not supported");
  return draft_set(draft, "words", "{ss si sb sb sb}", "type", "BPE", "unknown",
                   unknown_id(draft, model), "byte_fallback",
                   field_flag(model, "byte_fallback", false), "fuse_unknown",
                   field_flag(model, "fuse_unk", false), "whole_words",
                   field_flag(model, "ignore_merges", false)) &&
         tables_read_merges(draft);
}

// Early files do not state the type.
const char *components_model_type(const Draft *draft) {
  const json_t *model = json_object_get(draft->file, "model");
  const char *likely =
      json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
  if (draft->merge_list.length) likely = "BPE";
  if (draft->scores.length) likely = "Unigram";
  return field_text(model, "type", likely);
}

static bool read_model(Draft *draft) {
  const json_t *model = json_object_get(draft->file, "model");
  const char *type = components_model_type(draft);
  if (is(type, "BPE")) return read_bpe(draft, model);
  if (is(type, "Unigram"))
    return draft_set(draft, "words", "{ss si sb}", "type", type, "unknown",
                     field_number(model, "unk_id", -1), "byte_fallback",
                     field_flag(model, "byte_fallback", false));
  if (is(type, "WordPiece"))
    return draft_set(draft, "words", "{ss si ss si}", "type", type, "unknown",
                     unknown_id(draft, model), "continuation",
                     field_text(model, "continuing_subword_prefix", "##"), "longest_word",
                     field_number(model, "max_input_chars_per_word", 100));
  return FAIL_UNSUPPORTED(draft, "the tokenizer model %s is not supported", type);
}

bool components_follow(Draft *draft) {
  return read_model(draft) && read_part(draft, "normalizer", "normalizers", read_normalizer) &&
         read_part(draft, "pre_tokenizer", "pretokenizers", read_pre_tokenizer) &&
         read_decoders(draft) && components_template(draft);
}
