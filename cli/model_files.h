// Keeps an output from overwriting the model that is being run.
#pragma once

#include "cli/options.h"

#include <sys/stat.h>

// Fails if `file`, which the user knows as `name`, is the model or its tokenizer. Unless it is
// `ours`, an earlier output of xfrun's, it also fails for any file with content in their folders.
bool model_files_spare(const Options *, const char *name, const struct stat *file, bool ours,
                       Error *);
