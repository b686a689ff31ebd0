// Puts off Ctrl-C, SIGTERM and SIGHUP until a file is in a state to be left. A second signal acts
// at once, and one that is being ignored, as under nohup, stays so.
#pragma once

#include <stdbool.h>

void interrupt_defer(void);
bool interrupt_pending(void);
// If a signal is pending, it now ends the process.
void interrupt_obey(void);
// Ends the deferring. A SIGINT that came meanwhile is forgotten; any other signal is obeyed.
void interrupt_forgive(void);
