// Opens a tokenizer from a model's assets. They may come from any file, so all is checked, and a
// field that this release does not know is refused.
#include "text/tokenizer/recipe.h"

#include "text/tokenizer/encoder.h"
#include "text/tokenizer/sentencepiece_file.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdlib.h>

static const char *const STEP_NAMES[] = {
    "replace", "bytes", "split", "prepend", "charsmap",      "lowercase",     "nfc",
    "nfd",     "nfkc",  "nfkd",  "fuse",    "byte_fallback", "sentencepiece", NULL};
static const char *const KEEP_NAMES[] = {"none",      "alone", "with_previous",
                                         "with_next", "runs",  NULL};
static const char *const SCOPE_NAMES[] = {"all", "first", "rest", "partial", NULL};
static const char *const WORDS_NAMES[] = {"BPE", "Unigram", "WordPiece", "SentencePiece", NULL};
static const char *const USE_NAMES[] = {"tag", "first_token", "start_token", NULL};

static bool unpack(json_t *object, Error *error, const char *format, ...) {
  json_error_t problem;
  va_list arguments;
  va_start(arguments, format);
  int status = json_vunpack_ex(object, &problem, JSON_STRICT, format, arguments);
  va_end(arguments);
  return status == 0 || FAIL(error, "%s", problem.text);
}

static bool choose(const char *const *names, const char *name, int *index, Error *error) {
  for (*index = 0; names[*index]; ++*index)
    if (strcmp(names[*index], name) == 0) return true;
  return FAIL(error, "\"%s\" is unknown to this release", name);
}

static bool check_list(const json_t *list, const char *name, Error *error) {
  return !list || json_is_array(list) || FAIL(error, "\"%s\" is not a list", name);
}

static bool check_id(json_int_t id, json_int_t lowest, Error *error) {
  return (id >= lowest && id < MAX_TOKEN_IDS) ||
         FAIL(error, "token id %lld is out of range", (long long)id);
}

static bool find_asset(const Tokenizer *tokenizer, const char *name, Slice *bytes, Error *error) {
  const Asset *asset = model_asset(tokenizer->model, name);
  if (!asset) return FAIL(error, "%s is missing", name);
  *bytes = (Slice){asset->size ? asset->data : "", asset->size};
  return true;
}

static Step *add_step(Steps *steps, StepKind kind, Error *error) {
  if (steps->count == MAX_STEPS) {
    (void)FAIL(error, "more than %d steps", MAX_STEPS);
    return NULL;
  }
  steps->steps[steps->count].kind = kind;
  return &steps->steps[steps->count++];
}

static bool step_fits(const Tokenizer *tokenizer, StepKind kind, bool decoding) {
  if (kind == STEP_REPLACE || kind == STEP_BYTES) return true;
  if (kind == STEP_SENTENCEPIECE && tokenizer->words.kind != WORDS_SENTENCEPIECE) return false;
  return decoding == (kind >= STEP_FUSE);
}

static bool read_step(Tokenizer *tokenizer, json_t *object, Steps *steps, Error *error) {
  const char *type, *regex = NULL, *text = "", *with = "", *keep_name = "alone", *on = "all";
  int kind, keep, scope, invert = 0, around = 0, unless_present = 0;
  if (!unpack(object, error, "{s:s, s?s, s?s, s?s, s?s, s?s, s?b, s?b, s?b}", "type", &type,
              "regex", &regex, "text", &text, "with", &with, "keep", &keep_name, "on", &on,
              "invert", &invert, "around", &around, "unless_present", &unless_present) ||
      !choose(STEP_NAMES, type, &kind, error) || !choose(KEEP_NAMES, keep_name, &keep, error) ||
      !choose(SCOPE_NAMES, on, &scope, error))
    return false;
  if (!step_fits(tokenizer, kind, steps == &tokenizer->decoding))
    return FAIL(error, "the step \"%s\" is out of place", type);
  Step *step = add_step(steps, kind, error);
  if (!step) return false;
  *step = (Step){
      kind,          {.literal = slice_of(text)}, slice_of(with), keep, scope, invert, around,
      unless_present};
  if (regex && !pattern_compile(&step->pattern, regex, error)) return false;
  Slice table;
  return kind != STEP_CHARSMAP || (find_asset(tokenizer, ASSET_CHARSMAP, &table, error) &&
                                   charsmap_open(&tokenizer->charsmap, table, error));
}

static bool read_steps(Tokenizer *tokenizer, json_t *list, Steps *steps, Error *error) {
  if (!check_list(list, "steps", error)) return false;
  for (size_t i = 0; i < json_array_size(list); i++)
    if (!read_step(tokenizer, json_array_get(list, i), steps, error)) return false;
  return true;
}

static bool open_vocabulary(Tokenizer *tokenizer, const char *name, Vocabulary *vocabulary,
                            Error *error) {
  Slice records;
  return find_asset(tokenizer, name, &records, error) &&
         vocabulary_open(vocabulary, records, error);
}

static bool open_sentencepiece(Tokenizer *tokenizer, const char *name, Side *side, Error *error) {
  Slice bytes;
  if (!find_asset(tokenizer, name, &bytes, error)) return false;
  SentencePieceFile file;
  bool sound = sentencepiece_file_read(&file, bytes, error);
  free(file.pieces);
  side->sentencepiece = sound ? sentencepiece_create(bytes, error) : NULL;
  return side->sentencepiece != NULL;
}

static bool open_sides(Tokenizer *tokenizer, Error *error) {
  const Model *model = tokenizer->model;
  Side *source = &tokenizer->source, *target = &tokenizer->target;
  source->vocabulary = &tokenizer->vocabulary;
  if (!open_vocabulary(tokenizer, ASSET_VOCABULARY, &tokenizer->vocabulary, error)) return false;
  *target = *source;
  if (tokenizer->words.kind != WORDS_SENTENCEPIECE) return true;
  if (!open_sentencepiece(tokenizer, ASSET_SENTENCEPIECE, source, error) ||
      !sentencepiece_load(source->sentencepiece, error))
    return false;
  *target = *source;
  if (model_asset(model, ASSET_TARGET_SENTENCEPIECE) &&
      !open_sentencepiece(tokenizer, ASSET_TARGET_SENTENCEPIECE, target, error))
    return false;
  if (!model_asset(model, ASSET_TARGET_VOCABULARY)) return true;
  target->vocabulary = &tokenizer->target_vocabulary;
  return open_vocabulary(tokenizer, ASSET_TARGET_VOCABULARY, &tokenizer->target_vocabulary, error);
}

static bool read_words(Tokenizer *tokenizer, json_t *object, Error *error) {
  const char *type, *continuation = "";
  json_int_t unknown = -1;
  int kind, byte_fallback = 0, fuse_unknown = 0, whole_words = 0, longest_word = 0, tags = 0;
  if (!unpack(object, error, "{s:s, s?I, s?b, s?b, s?b, s?s, s?i, s?b}", "type", &type, "unknown",
              &unknown, "byte_fallback", &byte_fallback, "fuse_unknown", &fuse_unknown,
              "whole_words", &whole_words, "continuation", &continuation, "longest_word",
              &longest_word, "tags", &tags) ||
      !choose(WORDS_NAMES, type, &kind, error) || !check_id(unknown, -1, error))
    return false;
  tokenizer->words = (Words){.kind = kind,
                             .unknown_id = (int32_t)unknown,
                             .byte_fallback = byte_fallback,
                             .fuse_unknown = fuse_unknown,
                             .whole_words = whole_words,
                             .continuation = slice_of(continuation),
                             .longest_word = longest_word,
                             .tags = tags};
  if (!open_sides(tokenizer, error)) return false;
  Slice table = slice_of("");
  if (kind == WORDS_BPE)
    return (!model_asset(tokenizer->model, ASSET_MERGES) ||
            find_asset(tokenizer, ASSET_MERGES, &table, error)) &&
           bpe_open(tokenizer, table, error);
  return kind != WORDS_UNIGRAM || (find_asset(tokenizer, ASSET_SCORES, &table, error) &&
                                   unigram_open(tokenizer, table, error));
}

static bool add_normalized(Tokenizer *tokenizer, json_int_t id, Slice text, Error *error) {
  Text normal = {0};
  bool ok =
      encoder_normalize(tokenizer, text, &normal, error) &&
      vocabulary_add_record(&tokenizer->added_normalized.records, id, text_slice(&normal), error);
  free(normal.bytes);
  return ok;
}

static bool read_added_token(Tokenizer *tokenizer, json_t *object, Error *error) {
  static const char *const MATCH_NAMES[] = {"raw", "normalized", "never", NULL};
  enum { MATCH_RAW, MATCH_NORMALIZED };
  json_int_t id;
  const char *content, *match_name = "raw";
  int match, special = 0, lstrip = 0, rstrip = 0, single_word = 0;
  if (!unpack(object, error, "{s:I, s:s, s?s, s?b, s?b, s?b, s?b}", "id", &id, "text", &content,
              "match", &match_name, "special", &special, "lstrip", &lstrip, "rstrip", &rstrip,
              "single_word", &single_word) ||
      !choose(MATCH_NAMES, match_name, &match, error))
    return false;
  Slice text = slice_of(content);
  if (!vocabulary_add_record(&tokenizer->added.records, id, text, error)) return false;
  tokenizer->flags[id] = (uint8_t)(special * TOKEN_SPECIAL | lstrip * TOKEN_LSTRIP |
                                   rstrip * TOKEN_RSTRIP | single_word * TOKEN_SINGLE_WORD);
  if (match == MATCH_NORMALIZED) return add_normalized(tokenizer, id, text, error);
  return match != MATCH_RAW ||
         vocabulary_add_record(&tokenizer->added_raw.records, id, text, error);
}

static bool index_set(TokenSet *set, Error *error) {
  return vocabulary_open(&set->vocabulary, text_slice(&set->records), error);
}

static bool read_added_tokens(Tokenizer *tokenizer, json_t *list, Error *error) {
  if (!check_list(list, "added_tokens", error)) return false;
  tokenizer->flags = calloc(MAX_TOKEN_IDS, 1);  // only the pages in use take up memory
  if (!tokenizer->flags) return FAIL_MEMORY(error);
  for (size_t i = 0; i < json_array_size(list); i++)
    if (!read_added_token(tokenizer, json_array_get(list, i), error)) return false;
  return index_set(&tokenizer->added, error) && index_set(&tokenizer->added_raw, error) &&
         index_set(&tokenizer->added_normalized, error);
}

static bool read_template(json_t *list, bool pair, Template *template, Error *error) {
  if (json_array_size(list) > MAX_TEMPLATE)
    return FAIL(error, "a template has more than %d parts", MAX_TEMPLATE);
  int texts = 0, second_texts = 0;
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *part = json_array_get(list, i);
    const char *name = json_is_string(part) ? json_string_value(part) : "";
    json_int_t slot = json_is_integer(part) ? json_integer_value(part) : -1;
    if (strcmp(name, "text") == 0)
      slot = SLOT_TEXT;
    else if (!pair && strcmp(name, "language") == 0)
      slot = SLOT_LANGUAGE;
    else if (pair && strcmp(name, "second_text") == 0)
      slot = SLOT_SECOND_TEXT;
    else if (pair && strcmp(name, "segment") == 0)
      slot = SLOT_SEGMENT;
    else if (!check_id(slot, 0, error))
      return false;
    texts += slot == SLOT_TEXT;
    second_texts += slot == SLOT_SECOND_TEXT;
    template->slots[template->count++] = (int32_t)slot;
  }
  return (texts == 1 && second_texts == pair) ||
         FAIL(error, "a template must hold %s text once", pair ? "each" : "the");
}

static bool read_languages(Languages *languages, json_t *object, Error *error) {
  if (!object) return true;
  const char *use_name;
  json_t *list;
  int use;
  if (!unpack(object, error, "{s:s, s:o, s?s, s?s}", "use", &use_name, "list", &list, "source",
              &languages->source, "target", &languages->target) ||
      !choose(USE_NAMES, use_name, &use, error) || !check_list(list, "list", error))
    return false;
  languages->present = true;
  languages->use = use;
  languages->list = calloc(json_array_size(list) + 1, sizeof *languages->list);
  if (!languages->list) return FAIL_MEMORY(error);
  for (size_t i = 0; i < json_array_size(list); i++) {
    Language *language = &languages->list[languages->count++];
    json_int_t id;
    if (!unpack(json_array_get(list, i), error, "{s:s, s:s, s:I, s?s}", "code", &language->code,
                "token", &language->token, "id", &id, "prefix", &language->prefix) ||
        !check_id(id, 0, error))
      return false;
    language->id = (int32_t)id;
    if (!language->prefix) language->prefix = language->token;
  }
  return true;
}

static bool parse_recipe(Tokenizer *tokenizer, Error *error) {
  Slice bytes;
  if (!find_asset(tokenizer, ASSET_RECIPE, &bytes, error)) return false;
  json_error_t problem;
  tokenizer->recipe = json_loadb(bytes.bytes, bytes.length, JSON_REJECT_DUPLICATES, &problem);
  if (!tokenizer->recipe) return FAIL(error, "%s", problem.text);
  json_int_t version = json_integer_value(json_object_get(tokenizer->recipe, "version"));
  return version == RECIPE_VERSION ||
         FAIL(error, "its recipe is of version %lld, and this release reads version %d",
              (long long)version, RECIPE_VERSION);
}

static bool read_recipe(Tokenizer *tokenizer, Error *error) {
  json_t *version, *words, *input, *output, *pair = NULL;
  json_t *normalize = NULL, *cut = NULL, *decode = NULL, *added = NULL, *languages = NULL;
  json_int_t empty_prompt = -1;
  if (!unpack(tokenizer->recipe, error, "{s:o, s:o, s:o, s:o, s?o, s?o, s?o, s?o, s?o, s?I, s?o}",
              "version", &version, "words", &words, "input", &input, "output", &output, "normalize",
              &normalize, "cut", &cut, "decode", &decode, "added_tokens", &added, "languages",
              &languages, "empty_prompt", &empty_prompt, "pair", &pair) ||
      !check_id(empty_prompt, -1, error))
    return false;
  tokenizer->empty_prompt_id = (int32_t)empty_prompt;
  Steps *encoding = &tokenizer->encoding;
  return read_words(tokenizer, words, error) && add_step(encoding, STEP_ADDED_RAW, error) &&
         read_steps(tokenizer, normalize, encoding, error) &&
         add_step(encoding, STEP_ADDED_NORMALIZED, error) &&
         read_steps(tokenizer, cut, encoding, error) &&
         read_steps(tokenizer, decode, &tokenizer->decoding, error) &&
         read_added_tokens(tokenizer, added, error) &&
         read_template(input, false, &tokenizer->input, error) &&
         read_template(output, false, &tokenizer->output, error) &&
         (!pair || read_template(pair, true, &tokenizer->pair, error)) &&
         read_languages(&tokenizer->languages, languages, error);
}

bool tokenizer_present(const Model *model) { return model_asset(model, ASSET_RECIPE) != NULL; }

Tokenizer *tokenizer_open(const Model *model, Error *error) {
  if (!tokenizer_present(model)) {
    (void)FAIL(error, "the model has no tokenizer: name one with `tokenizer`, or use `ids`");
    return NULL;
  }
  Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
  if (!tokenizer) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  tokenizer->model = model;
  if (parse_recipe(tokenizer, error) && read_recipe(tokenizer, error)) return tokenizer;
  error_prepend(error, "the model's tokenizer");
  tokenizer_close(tokenizer);
  return NULL;
}

static void free_set(TokenSet *set) {
  vocabulary_close(&set->vocabulary);
  free(set->records.bytes);
}

static void free_steps(Steps *steps) {
  for (int i = 0; i < steps->count; i++) pattern_free(&steps->steps[i].pattern);
}

void tokenizer_close(Tokenizer *tokenizer) {
  if (!tokenizer) return;
  if (tokenizer->target.sentencepiece != tokenizer->source.sentencepiece)
    sentencepiece_destroy(tokenizer->target.sentencepiece);
  sentencepiece_destroy(tokenizer->source.sentencepiece);
  vocabulary_close(&tokenizer->vocabulary);
  vocabulary_close(&tokenizer->target_vocabulary);
  free_steps(&tokenizer->encoding);
  free_steps(&tokenizer->decoding);
  free_set(&tokenizer->added);
  free_set(&tokenizer->added_raw);
  free_set(&tokenizer->added_normalized);
  free(tokenizer->flags);
  free(tokenizer->words.merge_slots);
  free(tokenizer->languages.list);
  json_decref(tokenizer->recipe);
  free(tokenizer);
}

const char *tokenizer_kind(const Tokenizer *tokenizer) {
  return WORDS_NAMES[tokenizer->words.kind];
}

int tokenizer_size(const Tokenizer *tokenizer) {
  int added = tokenizer->added.vocabulary.size;
  return added > tokenizer->vocabulary.size ? added : tokenizer->vocabulary.size;
}

int32_t tokenizer_unknown_id(const Tokenizer *tokenizer) { return tokenizer->words.unknown_id; }
