// Makes a task of one input line, whether that is text, ids or a JSON record with its own settings.
#pragma once

#include "cli/lines/window.h"

// If the line fails, it has the reason, and this returns the kind of fault. Any thread may call it.
Fault record_make_task(const Work *, Line *);
