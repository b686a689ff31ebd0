// libFuzzer target: the settings files of a Hugging Face folder, through to model_check. An input's
// first line names a JSON file of a fixture, such as "t5/config.json", and the rest stands in for
// that file. Run it from the repository's root.
#include "weights/checkpoint/checkpoint.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FIXTURES "test/fixtures/"

static glob_t files;
static char scratch[] = "/tmp/xfrun-fuzz-XXXXXX";

static void remove_scratch(void) { rmdir(scratch); }

int LLVMFuzzerInitialize(int *count, char ***arguments) {
  (void)count, (void)arguments;
  if (glob(FIXTURES "*/*", GLOB_MARK, NULL, &files) != 0 ||
      glob(FIXTURES "*/*/*", GLOB_APPEND, NULL, &files) != 0 || !mkdtemp(scratch))
    abort();
  return atexit(remove_scratch);
}

static void write_file(const char *path, const char *data, size_t size) {
  FILE *file = fopen(path, "wbx");
  if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) abort();
}

// Gives the path in the scratch folder of fixture file `index`, if it is of the input's fixture.
static bool scratch_path(size_t index, const char *chosen, char path[PATH_MAX]) {
  const char *name = files.gl_pathv[index] + strlen(FIXTURES);
  size_t folder = strcspn(name, "/") + 1;
  snprintf(path, PATH_MAX, "%s/%s", scratch, name + folder);
  return strncmp(name, chosen, folder) == 0;
}

static void fill_scratch(const char *chosen, const char *content, size_t size) {
  char path[PATH_MAX], original[PATH_MAX];
  for (size_t i = 0; i < files.gl_pathc; i++) {
    if (!scratch_path(i, chosen, path)) continue;
    if (path[strlen(path) - 1] == '/')
      mkdir(path, 0700);
    else if (strcmp(files.gl_pathv[i] + strlen(FIXTURES), chosen) == 0)
      write_file(path, content, size);
    else if (!realpath(files.gl_pathv[i], original) || symlink(original, path) != 0)
      abort();
  }
}

static void empty_scratch(const char *chosen) {
  char path[PATH_MAX];
  for (size_t i = files.gl_pathc; i-- > 0;)
    if (scratch_path(i, chosen, path)) remove(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  const char *data = (const char *)bytes, *end = memchr(data, '\n', size);
  if (!end || end - data > NAME_MAX) return -1;
  char chosen[NAME_MAX + 1] = "";
  memcpy(chosen, data, (size_t)(end - data));
  fill_scratch(chosen, end + 1, size - (size_t)(end + 1 - data));
  Error error;
  Model *model = model_create(&error);
  if (model && checkpoint_read(model, &(Folder){scratch, NULL}, NULL, false, &error))
    model_check(model, &error);
  model_destroy(model);
  empty_scratch(chosen);
  return 0;
}
