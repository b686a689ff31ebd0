#include "cli/model_files.h"

#include "base/names.h"
#include "base/path.h"

#include <dirent.h>
#include <libgen.h>
#include <stdlib.h>

// Files are told by identity, since a folder in the hub's cache holds only links. `depth` reaches
// the modules of a sentence-transformers folder.
static bool folder_holds(const char *path, const struct stat *file, int depth) {
  DIR *folder = opendir(path);
  bool found = false;
  for (const struct dirent *entry; folder && !found && (entry = readdir(folder));) {
    char inner[PATH_MAX];
    if (entry->d_name[0] == '.' ||
        snprintf(inner, sizeof inner, "%s/%s", path, entry->d_name) >= (int)sizeof inner)
      continue;
    found = path_leads_to(inner, file) || (depth && folder_holds(inner, file, depth - 1));
  }
  if (folder) closedir(folder);
  return found;
}

static bool belongs_to(const char *model, const struct stat *file) {
  if (!model) return false;
  if (!path_ends_with(model, ".safetensors") && !path_ends_with(model, ".bin") &&
      !path_ends_with(model, ".pt"))
    return folder_holds(model, file, 1);
  // PyTorch weights are read together with the files beside them.
  char copy[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", model);
  return folder_holds(dirname(copy), file, 1);
}

static bool is_in_hub_cache(const char *name) {
  char real[PATH_MAX];
  const char *model = realpath(name, real) ? strstr(real, "/models--") : NULL;
  return model && (strstr(model, "/blobs/") || strstr(model, "/snapshots/"));
}

bool model_files_spare(const Options *options, const char *name, const struct stat *file, bool ours,
                       Error *error) {
  const char *tokenizer = option_value(options, "tokenizer"),
             *draft = option_value(options, "draft");
  if (option_is(draft, "ngram")) draft = NULL;
  if (path_leads_to(draft, file)) return FAIL_USAGE(error, "%s is the draft model", name);
  if (path_leads_to(options->model, file) || path_leads_to(tokenizer, file))
    return FAIL_USAGE(error, "%s is the same file as the model itself or its tokenizer", name);
  if (ours || !S_ISREG(file->st_mode) || !file->st_size) return true;
  if (!belongs_to(options->model, file) && !belongs_to(tokenizer, file) &&
      !belongs_to(draft, file) && !is_in_hub_cache(name))
    return true;
  return FAIL_USAGE(error, "%s is a file in the model's folder; give another name, or remove it",
                    name);
}
