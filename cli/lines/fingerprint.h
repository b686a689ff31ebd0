// Checksums of all that decides a run's results, so that a resumed run can be told from another.
#pragma once

#include "base/text.h"
#include "cli/files/source.h"
#include "cli/lines/work.h"

// Adds lines of a checksum and what it covers, such as "1c291ca3 --beam".
// `precision` names the types in use, which under `auto` depend on the device.
bool fingerprint_run(const Work *, const Source *input, const Source *target, uint32_t model,
                     const char *precision, Text *, Error *);
