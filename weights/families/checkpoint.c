#include "weights/families/checkpoint.h"

#include "text/tokenizer/import/files.h"
#include "weights/checkpoint/generation.h"
#include "weights/checkpoint/quantized.h"
#include "weights/families/family.h"
#include "weights/families/image_processor.h"
#include "weights/families/sentence_modules.h"
#include "weights/families/wav2vec2.h"
#include "weights/families/wenet.h"

#include <string.h>

static bool fetch(const Folder *folder, const char *file, bool lenient, bool *found, Error *error) {
  char path[PATH_MAX];
  Folder view = folder_lenient(folder, lenient);
  return folder_find(&view, file, path, found, error);
}

// Any of the older files makes a vocabulary, and one that it lacks is missed by name later.
static bool fetch_older_files(const Folder *folder, bool lenient, bool *any, Error *error) {
  for (const char *const *file = TOKENIZER_OLDER_FILES; *file; file++) {
    bool found = false;
    if (!fetch(folder, *file, lenient, &found, error)) return false;
    *any |= found;
  }
  return true;
}

// Every file is fetched if it can be. Only those that the tokenizer would read must be known.
static bool fetch_tokenizer(const Folder *folder, Error *error) {
  Config config = config_open(folder, "tokenizer_config.json", error);
  bool lists_tokens = config_get(&config, "added_tokens_decoder") != NULL;
  const char *class = config_string(&config, "tokenizer_class", "");
  bool older_only = strstr(class, "Marian") || strstr(class, "M2M100");
  bool whole = false, older = false, found = false;
  if (!config_close(&config) || !fetch(folder, "tokenizer.json", true, &whole, error) ||
      (!whole && !fetch_older_files(folder, true, &older, error)) ||
      (!whole && !fetch(folder, "source.spm", true, &found, error)))
    return false;
  return fetch(folder, "tokenizer.json", older_only || found, &whole, error) &&
         (whole || older || fetch_older_files(folder, false, &older, error)) &&
         fetch(folder, "special_tokens_map.json", lists_tokens, &found, error) &&
         fetch(folder, "added_tokens.json", lists_tokens || whole, &found, error);
}

static bool fetch_chat(const Model *model, const Folder *folder, bool needed, Error *error) {
  bool found = false;
  for (const char *const *file = TOKENIZER_CHAT_FILES; *file; file++)
    if (!stack_exists(&model->spec.encoder) && !fetch(folder, *file, !needed, &found, error))
      return false;
  return true;
}

static bool read_tokenizer(Model *model, const Folder *folder, const LoadOptions *options,
                           Error *error) {
  if (options->tokenizer || model->spec.image.patch) return true;
  if (folder->hub &&
      !(fetch_tokenizer(folder, error) && fetch_chat(model, folder, options->needs_chat, error)))
    return options->ignores_text && hub_has_weights(folder->hub);
  return tokenizer_files_attach(model, folder->path, false, error);
}

static bool read_tensors(Model *model, const Folder *folder, const char *weights,
                         const Family *family, Config *config) {
  Error *error = config->error;
  StateDict dict = {.model = model};
  if (weights ? !state_dict_read_file(&dict, weights, error)
              : !state_dict_read_folder(&dict, folder, "", error))
    return false;
  if (!quantized_join(&dict, quantized_scheme(config), error)) return false;
  Import import = {.model = model, .dict = &dict, .prefix = family->prefix, .error = error};
  family->import(&import, config, family->traits);
  return !config->failed && import_finish(&import) &&
         (!model->spec.causal_encoder || model_turn_into_encoder(model, error));
}

// The weights come last, so that a model that xfrun refuses is refused before they are downloaded.
static bool read_parts(Model *model, const Folder *folder, const char *weights,
                       const LoadOptions *options, Config *config) {
  Error *error = config->error;
  const Family *family = family_describe(model, config);
  quantized_scheme(config);
  if (!family || config->failed) return false;
  if (model_is_ctc(&model->spec))
    return wav2vec2_read_processor(model, folder, error) &&
           read_tensors(model, folder, weights, family, config);
  if (model->spec.image.patch && !image_processor_read(model, folder, error)) return false;
  Folder modules = folder_lenient(folder, true);
  model->spec.causal_encoder =
      !stack_exists(&model->spec.encoder) && sentence_modules_pool(&modules);
  bool generates = model->spec.decoder.vocabulary > 0 && !model->spec.causal_encoder;
  Folder settings = folder_lenient(folder, options->ignores_search);
  if (generates) generation_read(model, &settings, config);
  if (config->failed) return false;
  if (!generates && model->spec.head == HEAD_NONE && !model->spec.image.patch &&
      !sentence_modules_read(model, folder, error))
    return false;
  bool previews =
      options->preview && !options->tokenizer && folder->hub && !hub_has_weights(folder->hub);
  return read_tokenizer(model, folder, options, error) &&
         (!previews || options->preview(options->context, model, error)) &&
         read_tensors(model, folder, weights, family, config);
}

bool checkpoint_read(Model *model, const Folder *folder, const char *weights,
                     const LoadOptions *options, Error *error) {
  Config config = config_open(folder, "config.json", error);
  if (!config.json && !config.failed && wenet_recognise(folder))
    return wenet_read(model, folder, weights, error);
  if (!config.json && !config.failed)
    return FAIL(error, weights ? "these weights need their config.json beside them"
                               : "there is no config.json, so this is not a Hugging Face model; "
                                 "for GGUF or a weight file, name the file itself");
  bool ok = !config.failed && read_parts(model, folder, weights, options, &config);
  return config_close(&config) && ok;
}
