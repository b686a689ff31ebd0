#include "cli/documents/files.h"

#include "base/list.h"
#include "base/names.h"
#include "base/path.h"
#include "cli/files/whole_file.h"
#include "cli/model_files.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_BYTES = 128 << 20 };

bool files_is_folder(const char *path) {
  struct stat file;
  return path && stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

bool file_spare_input(const File *file, Error *error) {
  struct stat old, standard;
  if (!file->output || stat(file->output, &old) != 0) return true;
  bool same = path_is_standard(file->input)
                  ? fstat(STDIN_FILENO, &standard) == 0 && is_same_file(&standard, &old)
                  : path_leads_to(file->input, &old);
  return !same || FAIL_USAGE(error, "%s is both the input and the output", file->output);
}

static bool check_output(const File *file, const Options *options, Error *error) {
  struct stat old;
  return !file->output || stat(file->output, &old) != 0 ||
         (file_spare_input(file, error) &&
          model_files_spare(options, file->output, &old, false, error));
}

// Takes the paths over.
static bool add_file(Files *files, File file, const Options *options, Error *error) {
  if (check_output(&file, options, error) && LIST_APPEND(files->items, files->count, &file, error))
    return true;
  free(file.input);
  free(file.output);
  return false;
}

// Most JSON files in a tree are no texts, and a table needs its columns named.
static const char *format_in_tree(const char *path, const Options *options, const char *only) {
  const char *format = xfrun_document_format(path);
  bool is_for_tools = option_is(path, "CMakeLists.txt") || option_is(path, "robots.txt") ||
                      !strncmp(path, "requirements", 12) || option_is(path, "constraints.txt");
  if (path_ends_with(path, ".txt") && !is_for_tools)
    format = option_is(only, "paragraphs") ? only : "whole";
  if (only) return option_is(format, only) ? format : NULL;
  bool is_table = option_is(format, "csv") || option_is(format, "tsv");
  return option_is(format, "json") || (is_table && !option_value(options, "column")) ? NULL
                                                                                     : format;
}

static bool add_entry(Files *files, const FTSENT *entry, const Options *options, const char *only,
                      Error *error) {
  const char *below = entry->fts_path + strlen(options->input);
  File file = {strdup(entry->fts_path), .format = format_in_tree(entry->fts_name, options, only)};
  if (file.input && asprintf(&file.output, "%s/%s", options->output, below + (*below == '/')) >= 0)
    return add_file(files, file, options, error);
  free(file.input);
  return FAIL_MEMORY(error);
}

static int by_name(const FTSENT **a, const FTSENT **b) {
  return strcmp((*a)->fts_name, (*b)->fts_name);
}

// Links are followed, unless they lead back to a folder that is being read.
// The output may lie inside the input. Hidden files belong to tools, as .git and Word's locks do.
static bool walk(Files *files, FTS *tree, const Options *options, const char *only, Error *error) {
  struct stat output = {0};
  bool exists = stat(options->output, &output) == 0;
  if (exists && !S_ISDIR(output.st_mode))
    return FAIL_USAGE(error, "-o %s is no folder, but the input is one", options->output);
  for (FTSENT *entry; (entry = fts_read(tree));) {
    int kind = entry->fts_info;
    bool is_output = exists && kind == FTS_D && entry->fts_statp->st_dev == output.st_dev &&
                     entry->fts_statp->st_ino == output.st_ino;
    if (is_output && !entry->fts_level)
      return FAIL_USAGE(error, "%s is both the input and the output", options->output);
    if (is_output ||
        (entry->fts_level && (entry->fts_name[0] == '.' || !strncmp(entry->fts_name, "~$", 2))))
      fts_set(tree, entry, FTS_SKIP);
    else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
      return FAIL(error, "cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
    else if (kind == FTS_F && !add_entry(files, entry, options, only, error))
      return false;
  }
  for (int i = 0; i < files->count; i++)
    if (files->items[i].format) return true;
  return FAIL(error, "%s holds no document to translate", options->input);
}

bool files_list(Files *files, const Options *options, const char *format, Error *error) {
  files->is_tree = files_is_folder(options->input);
  if (!files->is_tree) {
    if (files_is_folder(options->output))
      return FAIL_USAGE(error, "-o %s is a folder, but the input is a file", options->output);
    File file = {options->input ? strdup(options->input) : NULL,
                 options->output ? strdup(options->output) : NULL, format};
    bool lost = (options->input && !file.input) || (options->output && !file.output);
    return add_file(files, file, options, error) && (!lost || FAIL_MEMORY(error));
  }
  if (path_is_standard(options->output))
    return FAIL_USAGE(error, "%s is a folder: name one for the translations with -o",
                      options->input);
  FTS *tree =
      fts_open((char *[]){(char *)options->input, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
  if (!tree) return cannot_read(options->input, error);
  bool ok = walk(files, tree, options, format, error);
  fts_close(tree);
  return ok;
}

void files_free(Files *files) {
  for (int i = 0; i < files->count; i++) free(files->items[i].input), free(files->items[i].output);
  free(files->items);
}

bool file_read(const File *file, const Options *options, Text *bytes, Error *error) {
  return option_is(file->format, "docx")
             ? whole_file_read_bytes(file->input, MOST_BYTES, bytes, error)
             : whole_file_read_text(file->input, options->encoding, MOST_BYTES, bytes, error);
}

bool file_make_folders(const File *file, Error *error) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s", file->output);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
      return FAIL(error, "cannot make %s: %s", path, strerror(errno));
  }
  return true;
}
