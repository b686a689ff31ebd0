// The files of a run over documents: one, or all those of a tree.
#pragma once

#include "base/text.h"
#include "cli/files/paths.h"
#include "cli/options.h"

typedef struct {
  char *input, *output;  // NULL: a standard stream
  const char *format;    // NULL: it is no document, and is copied
} File;

// Starts zeroed.
typedef struct {
  File *items;
  int count;
  bool is_tree;
} Files;

bool files_is_folder(const char *path);
// `format` is that of a single file, or for a tree the only one to take; NULL takes all.
bool files_list(Files *, const Options *, const char *format, Error *);
void files_free(Files *);

bool file_read(const File *, const Options *, Text *, Error *);
// Fails if the output is the input, by any name.
bool file_spare_input(const File *, Error *);
// Makes the folders that lead to the output.
bool file_make_folders(const File *, Error *);

static inline const char *file_name(const File *file) { return input_name(file->input); }
