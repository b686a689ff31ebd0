// Commands that would run, but hardly as they were meant: a file's name given as text, records
// read as prose, an output named after a format that it will not have. Each is FAULT_USAGE.
#pragma once

#include "cli/files/source.h"
#include "cli/options.h"

// All that the command line alone shows.
bool mistakes_check_names(const Options *, Error *);

// For the first line with content of a source that is about to be read as text.
bool mistakes_check_first_line(const Source *, SourceLine, bool is_target, Error *);
// Refuses an argument that names a file, where arguments are text.
bool mistakes_check_arguments(const Options *, Error *);
