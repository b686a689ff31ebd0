#include "weights/load.h"

#include "base/names.h"
#include "text/tokenizer/import/files.h"
#include "weights/checkpoint/state_dict.h"
#include "weights/families/checkpoint.h"
#include "weights/gguf/gguf.h"
#include "weights/shapes.h"
#include "weights/weight_file.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Whether a name that is not on disk was meant to be, so that asking the hub would only confuse.
static bool looks_like_a_file(const char *name) {
  static const char *const ENDINGS[] = {".pb",  ".gz",          ".h5",   ".hdf5",
                                        ".bin", ".safetensors", ".gguf", ".pt"};
  if (hub_names_a_file(name)) {
    char owner[PATH_MAX];
    snprintf(owner, sizeof owner, "%.*s", (int)strcspn(name, "/"), name);
    return access(owner, F_OK) == 0;
  }
  for (size_t i = 0; i < sizeof ENDINGS / sizeof *ENDINGS; i++)
    if (path_ends_with(name, ENDINGS[i])) return true;
  return !hub_is_id(name);
}

static bool holds_state_dict(const char *path) {
  char head[32];
  FILE *file = fopen(path, "rb");
  if (!file) return false;
  size_t size = fread(head, 1, sizeof head, file);
  fclose(file);
  return state_dict_recognise(head, size);
}

static bool read_checkpoint(Model *model, const char *name, Folder folder, const char *weights,
                            const LoadOptions *options, Error *error) {
  return checkpoint_read(model, &folder, weights, options, error) || FAIL_IN(error, "%s", name);
}

static bool read_hub_file(Model *model, const char *id, Hub *hub, Error *error) {
  const char *file = hub_named_file(hub);
  char path[PATH_MAX];
  for (int number = 2; gguf_later_file(file, number, path); number++)
    if (!hub_fetch(hub, path, NULL, error)) return FAIL_IN(error, "%s", id);
  return folder_find(&(Folder){hub_folder(hub), hub}, file, path, NULL, error) &&
         weight_file_read(model, path, error);
}

static bool read_from_hub(Model *model, const char *id, const LoadOptions *options, Error *error) {
  Hub *hub = hub_open(id, options, error);
  if (!hub) return false;
  Folder folder = {.path = hub_folder(hub), .hub = hub};
  bool ok = hub_named_file(hub) ? read_hub_file(model, id, hub, error)
                                : read_checkpoint(model, id, folder, NULL, options, error);
  hub_close(hub, ok);
  return ok;
}

static bool read_model(Model *model, const char *name, const LoadOptions *options, Error *error) {
  struct stat status;
  if (stat(name, &status) != 0) {
    int cause = errno;
    if (cause != ENOENT || looks_like_a_file(name))
      return FAIL(error, "%s: %s", name, strerror(cause));
    return read_from_hub(model, name, options, error);
  }
  if (S_ISDIR(status.st_mode))
    return read_checkpoint(model, name, (Folder){.path = name}, NULL, options, error);
  if (!S_ISREG(status.st_mode) || !holds_state_dict(name))
    return weight_file_read(model, name, error);
  char copy[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", name);
  return read_checkpoint(model, name, (Folder){.path = dirname(copy)}, name, options, error);
}

Model *model_load(const char *name, const LoadOptions *options, Error *error) {
  static const LoadOptions DEFAULTS;
  if (!options) options = &DEFAULTS;
  static const char SHAPE[] = "shape:";
  bool random = slice_starts_with(slice_of(name), slice_of(SHAPE));
  Model *model = random ? shape_create(name + strlen(SHAPE), &(ShapeOptions){DTYPE_BF16}, error)
                        : model_create(error);
  if (model && (random || read_model(model, name, options, error)) &&
      (!options->tokenizer || tokenizer_files_attach(model, options->tokenizer, true, error)) &&
      (model_check(model, error) || FAIL_IN(error, "%s", name)))
    return model;
  model_destroy(model);
  return NULL;
}
