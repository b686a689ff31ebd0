// What the fields of a JSON record mean. Records carry users' own data too, which is left alone.
#pragma once

#include "cli/lines/work.h"

// A new object with the fields that this command reads, under their proper names. One that is null
// counts as absent. It fails if two spellings of one name disagree. Any thread may call this.
json_t *fields_understand(const Work *, json_t *record, Error *);
// Lists the names that did nothing, if there were any.
void fields_report_ignored(const Work *);
