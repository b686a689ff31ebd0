// Lays the search and sampling options over a checkpoint's settings.
#pragma once

#include "cli/options.h"
#include "engine/model/settings.h"

// `search` comes in as the checkpoint's or the task's, and leaves checked. Options that need a
// tokenizer (--ban, --stop, --target-prefix) and bench's list of beams are the caller's to apply.
bool search_options_apply(const Options *, int vocabulary, SearchSettings *search, Error *);
