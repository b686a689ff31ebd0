#include "weights/checkpoint/checkpoint.h"

#include "text/tokenizer/import/files.h"
#include "weights/checkpoint/generation.h"
#include "weights/checkpoint/sentence_modules.h"
#include "weights/families/family.h"

#include <string.h>

static bool fetch_all(const Folder *folder, const char *const *files, Error *error) {
  char path[PATH_MAX];
  bool found = false;
  for (; *files; files++)
    if (!folder_find(folder, *files, path, &found, error)) return false;
  return true;
}

static bool fetch_tokenizer(const Folder *folder, Error *error) {
  char path[PATH_MAX];
  bool found = false;
  return fetch_all(folder, TOKENIZER_FILES, error) &&
         folder_find(folder, "tokenizer.json", path, &found, error) &&
         (found || fetch_all(folder, TOKENIZER_OLDER_FILES, error));
}

static bool read_tensors(Model *model, const Folder *folder, const char *weights,
                         const Family *family, Config *config) {
  Error *error = config->error;
  StateDict dict = {.model = model};
  if (weights ? !state_dict_read_file(&dict, weights, error)
              : !state_dict_read_folder(&dict, folder, "", error))
    return false;
  Import import = {.model = model, .dict = &dict, .prefix = family->prefix, .error = error};
  family->import(&import, config, family->traits);
  return !config->failed && import_finish(&import);
}

// The weights come last, so that a model that xfrun refuses is refused before they are downloaded.
static bool read_parts(Model *model, const Folder *folder, const char *weights, bool with_tokenizer,
                       Config *config) {
  Error *error = config->error;
  const Family *family = family_describe(model, config);
  if (!family) return false;
  bool generates = model->spec.decoder.vocabulary > 0;
  if (generates) generation_read(model, folder, config);
  if (config->failed) return false;
  if (!generates && model->spec.head == HEAD_NONE && !sentence_modules_read(model, folder, error))
    return false;
  return (!with_tokenizer || fetch_tokenizer(folder, error)) &&
         read_tensors(model, folder, weights, family, config) &&
         (!with_tokenizer || tokenizer_files_attach(model, folder->path, false, error));
}

bool checkpoint_read(Model *model, const Folder *folder, const char *weights, bool with_tokenizer,
                     Error *error) {
  Config config = config_open(folder, "config.json", error);
  if (!config.json && !config.failed)
    return FAIL(error, weights ? "these weights need their config.json beside them"
                               : "there is no config.json, so this is not a Hugging Face model");
  bool ok = !config.failed && read_parts(model, folder, weights, with_tokenizer, &config);
  return config_close(&config) && ok;
}
