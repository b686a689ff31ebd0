// Finds a tokenizer's files, has text/tokenizer/import/ make a draft of them, and stores the
// result.
#include "text/tokenizer/import/files.h"

#include "text/tokenizer/import/draft.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

const char *const TOKENIZER_FILES[] = {"tokenizer.json", "tokenizer_config.json",
                                       "special_tokens_map.json", "added_tokens.json", NULL};
const char *const TOKENIZER_OLDER_FILES[] = {"vocab.json",      "merges.txt",
                                             "vocab.txt",       "source.spm",
                                             "target.spm",      "target_vocab.json",
                                             "tokenizer.model", "sentencepiece.bpe.model",
                                             "spiece.model",    NULL};
// A repository is not listed, so of its further templates only the one for tools is fetched.
const char *const TOKENIZER_CHAT_FILES[] = {"chat_template.jinja", "chat_template.json",
                                            "additional_chat_templates/tool_use.jinja",
                                            "processor_config.json", NULL};

static bool is_listed(const char *const *names, const char *name) {
  while (*names && strcmp(*names, name) != 0) names++;
  return *names != NULL;
}

static bool recognise(Draft *draft, const char *path, const char *name) {
  Slice bytes;
  bytes.bytes = model_map_file(draft->mappings, path, &bytes.length, draft->error);
  if (!bytes.bytes) return false;
  const char *extension = strrchr(name, '.');
  if (extension && strcmp(extension, ".txt") == 0)
    draft->chosen_role = ROLE_WORD_LIST;
  else if ((extension && strcmp(extension, ".json") == 0) ||
           slice_starts_with(bytes, slice_of("{")))
    draft->chosen_role = ROLE_TOKENIZER_JSON;
  else
    draft->chosen_role = ROLE_SENTENCEPIECE;
  return true;
}

// A file under its usual name is read with the settings beside it. Any other stands alone.
static bool choose_files(Draft *draft, const char *path) {
  static const char *const PARTS[] = {"vocab.json", "merges.txt", "source.spm", "target.spm", NULL};
  struct stat status;
  if (stat(path, &status) != 0) return FAIL(draft->error, "%s: %s", path, strerror(errno));
  if (S_ISDIR(status.st_mode)) {
    snprintf(draft->folder, sizeof draft->folder, "%s", path);
    return true;
  }
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  if (is_listed(TOKENIZER_FILES, name) || is_listed(TOKENIZER_OLDER_FILES, name))
    snprintf(draft->folder, sizeof draft->folder, "%.*s.", (int)(name - path), path);
  if (is_listed(TOKENIZER_FILES + 1, name)) return true;  // settings stand for their folder
  draft->chosen = path;
  return is_listed(PARTS, name) || recognise(draft, path, name);
}

// A configuration that lists its added tokens is recent enough to need no map of special tokens.
static bool read_config(Draft *draft) {
  if (!draft_read_json(draft, "tokenizer_config.json", &draft->config)) return false;
  if (!draft->config) draft->config = json_object();
  if (!draft->config) return FAIL_MEMORY(draft->error);
  if (json_object_get(draft->config, "added_tokens_decoder")) return true;
  json_t *map;
  bool ok = draft_read_json(draft, "special_tokens_map.json", &map) &&
            (!map || json_object_update(draft->config, map) == 0 || FAIL_MEMORY(draft->error));
  json_decref(map);
  return ok;
}

static bool build(Draft *draft) {
  json_t *model_config = NULL;
  bool ok = draft_read_json(draft, "config.json", &model_config) && read_config(draft) &&
            draft_set(draft, "version", "i", RECIPE_VERSION);
  const char *class =
      field_text(draft->config, "tokenizer_class", field_text(model_config, "tokenizer_class", ""));
  const char *model_type = field_text(model_config, "model_type", "");
  draft->one_segment = strstr(class, "DistilBert") || strcmp(model_type, "distilbert") == 0 ||
                       field_number(model_config, "type_vocab_size", 2) < 2;
  ok = ok && choice_build(draft, class, model_type);
  json_decref(model_config);
  if (!ok && draft->path[0]) error_prepend(draft->error, "%s", draft->path);
  return ok;
}

static bool store(Model *model, const char *name, Slice bytes, Error *error) {
  void *copy = model_allocate(model, bytes.length, error);
  if (copy && bytes.length) memcpy(copy, bytes.bytes, bytes.length);
  return copy && model_add_asset(model, (Asset){name, copy, bytes.length}, error);
}

static bool store_all(const Draft *draft, Model *model) {
  Error *error = draft->error;
  const struct {
    const char *name;
    Slice bytes;
  } tables[] = {{ASSET_VOCABULARY, text_slice(&draft->vocabulary)},
                {ASSET_TARGET_VOCABULARY, text_slice(&draft->target_vocabulary)},
                {ASSET_SCORES, text_slice(&draft->scores)},
                {ASSET_MERGES, text_slice(&draft->merges)},
                {ASSET_CHARSMAP, text_slice(&draft->charsmap)},
                {ASSET_SENTENCEPIECE, draft->sentencepiece},
                {ASSET_TARGET_SENTENCEPIECE, draft->target_sentencepiece},
                {ASSET_CHAT, slice_of(draft->chat ? draft->chat : "")}};
  model->asset_count = 0;
  char *recipe = json_dumps(draft->recipe, JSON_COMPACT);
  bool ok = recipe ? store(model, ASSET_RECIPE, slice_of(recipe), error) : FAIL_MEMORY(error);
  free(recipe);
  for (size_t i = 0; ok && i < sizeof tables / sizeof *tables; i++)
    if (tables[i].bytes.length) ok = store(model, tables[i].name, tables[i].bytes, error);
  return ok;
}

static void store_input_rules(const Draft *draft, ModelSpec *spec) {
  if (!spec->max_input_tokens)
    spec->max_input_tokens =
        field_number(draft->config, "model_max_length", field_number(draft->config, "max_len", 0));
  const char *saved = field_text(json_object_get(draft->file, "truncation"), "direction", "right");
  spec->truncates_left |= !strcasecmp(field_text(draft->config, "truncation_side", saved), "left");
}

// A model whose own tokenizer is beyond xfrun still runs on ids, or with another tokenizer.
static bool warn_of_refusal(Model *model, Error *error) {
  char warning[sizeof error->message + 64];
  snprintf(warning, sizeof warning, "%s, so the model is loaded without a tokenizer",
           error->message);
  return model_add_warning(model, warning, error);
}

static bool attach(Draft *draft, Model *model, const char *path, bool required) {
  if (!choose_files(draft, path)) return false;
  if (!choice_has_vocabulary(draft))
    return !required ||
           FAIL(draft->error,
                "%s: no tokenizer.json, SentencePiece model, vocab.json or vocab.txt is there",
                path);
  if (!build(draft)) return draft->unsupported && !required && warn_of_refusal(model, draft->error);
  store_input_rules(draft, &model->spec);
  return (!model->spec.decoder.vocabulary || chat_files_read(draft)) && store_all(draft, model);
}

static void draft_free(Draft *draft) {
  json_t *values[] = {draft->config, draft->file, draft->own_specials, draft->recipe, draft->added};
  Text texts[] = {draft->vocabulary, draft->target_vocabulary, draft->scores, draft->merges,
                  draft->charsmap};
  for (size_t i = 0; i < sizeof values / sizeof(json_t *); i++) json_decref(values[i]);
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) free(texts[i].bytes);
  free(draft->chat);
  vocabulary_close(&draft->index);
  model_destroy(draft->mappings);
}

static bool draft_begin(Draft *draft, const Model *model, Error *error) {
  *draft = (Draft){.model = model,
                   .mappings = model_create(error),
                   .own_specials = json_array(),
                   .recipe = json_object(),
                   .added = json_object(),
                   .error = error};
  return (draft->mappings && draft->own_specials && draft->recipe && draft->added) ||
         FAIL_MEMORY(error);
}

bool tokenizer_list_attach(Model *model, const TokenList *list, Error *error) {
  Draft draft;
  bool ok = draft_begin(&draft, model, error) && listed_build(&draft, list) &&
            chat_files_read(&draft) && store_all(&draft, model);
  draft_free(&draft);
  return ok;
}

bool tokenizer_files_attach(Model *model, const char *path, bool required, Error *error) {
  Draft draft;
  bool ok = draft_begin(&draft, model, error) && attach(&draft, model, path, required);
  draft_free(&draft);
  return ok;
}
