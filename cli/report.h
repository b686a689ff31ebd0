// Everything that xfrun says on standard error, and its exit statuses. Safe from any thread.
#pragma once

#include "base/error.h"

#include <stddef.h>

typedef enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE, EXIT_SOME_LINES_FAILED } ExitStatus;

// With `quiet`, notes and the status line are left out.
void report_set_quiet(bool quiet);

// Each prints one line that begins with "xfrun: ".
void report_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void report_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Returns the exit status that goes with the fault.
ExitStatus report_error(const Error *);

// A line that is redrawn in place, on a terminal only. It shows a bar unless `fraction` is
// negative. Calls that come too soon after the last are dropped.
void report_status(double fraction, const char *format, ...) __attribute__((format(printf, 2, 3)));
void report_status_clear(void);
