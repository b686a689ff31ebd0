// Messages from outside cli/ name settings (base/error.h). On the command line those are flags.
#pragma once

// Rewrites `max_memory` as --max-memory and `device=cpu` as --device cpu, which is just as long.
// Other text in backticks stays.
void flags_show(char *message);
