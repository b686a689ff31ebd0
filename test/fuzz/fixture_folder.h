// For targets that read a folder. An input's first line names a file of a fixture, such as
// "t5/config.json", and the rest stands in for that file. They run from the repository's root.
#pragma once

#include "test/fuzz/json_mutator.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static glob_t files;  // of all the fixtures, each folder before what it holds
static size_t root_length;
static char scratch[] = "/tmp/xfrun-fuzz-XXXXXX";

static void remove_scratch(void) { rmdir(scratch); }

static void list_files(const char *root) {
  char pattern[PATH_MAX];
  root_length = strlen(root) + 1;
  snprintf(pattern, sizeof pattern, "%s/*/{*,*/*}", root);
  if (glob(pattern, GLOB_BRACE | GLOB_MARK, NULL, &files) != 0 || !mkdtemp(scratch) ||
      atexit(remove_scratch) != 0)
    abort();
}

static void write_file(const char *path, const uint8_t *data, size_t size) {
  FILE *file = fopen(path, "wbx");
  if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) abort();
}

// Gives the path in the scratch folder of fixture file `index`, if it is of the input's fixture.
static bool scratch_path(size_t index, const char *chosen, char path[PATH_MAX]) {
  const char *name = files.gl_pathv[index] + root_length;
  size_t folder = strcspn(name, "/") + 1;
  if (strncmp(name, chosen, folder) != 0) return false;
  return snprintf(path, PATH_MAX, "%s/%s", scratch, name + folder) < PATH_MAX;
}

// False if no fixture has the chosen file. Else `changed` is the path of its stand-in.
static bool fill_scratch(const char *chosen, const uint8_t *content, size_t size,
                         char changed[PATH_MAX]) {
  char path[PATH_MAX], original[PATH_MAX];
  *changed = 0;
  for (size_t i = 0; i < files.gl_pathc; i++) {
    if (!scratch_path(i, chosen, path)) continue;
    if (path[strlen(path) - 1] == '/')
      mkdir(path, 0700);
    else if (strcmp(files.gl_pathv[i] + root_length, chosen) == 0)
      write_file(memcpy(changed, path, PATH_MAX), content, size);
    else if (!realpath(files.gl_pathv[i], original) || symlink(original, path) != 0)
      abort();
  }
  return *changed;
}

// Lays out the input's folder from the fixtures under `root`, and has `read` try it.
static void try_folder(const char *root, const uint8_t *data, size_t size,
                       void (*read)(const char *folder, const char *changed)) {
  if (!root_length) list_files(root);
  size_t line = line_size(data, size);
  if (line == 0 || line > NAME_MAX) return;
  char chosen[NAME_MAX] = "", path[PATH_MAX];
  memcpy(chosen, data, line - 1);
  if (fill_scratch(chosen, data + line, size - line, path)) read(scratch, path);
  for (size_t i = files.gl_pathc; i-- > 0;)
    if (scratch_path(i, chosen, path)) remove(path);
}
