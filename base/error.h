// How a failure travels: a function returns false or NULL and leaves one sentence in an Error.
// Only cli/ prints it or exits.
//
// Outside cli/ a message knows no flags. It names a setting in backticks, as `max_memory` or with a
// value as `device=cpu`, and the command line shows that as --max-memory or --device cpu.
#pragma once

#include "include/xfrun_error.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef xfrun_fault Fault;
typedef xfrun_error Error;
#define FAULT_NONE XFRUN_OK
#define FAULT_FAILED XFRUN_FAILED
#define FAULT_USAGE XFRUN_USAGE
#define FAULT_MEMORY XFRUN_NO_MEMORY

void error_format(Error *error, Fault fault, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Puts "context: " in front of the message already there.
void error_prepend(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Each is false, for `return FAIL(error, ...)`. They are macros so that static analysis sees it.
#define FAIL(error, ...) (error_format(error, FAULT_FAILED, __VA_ARGS__), false)
#define FAIL_USAGE(error, ...) (error_format(error, FAULT_USAGE, __VA_ARGS__), false)
#define FAIL_MEMORY(error) (error_format(error, FAULT_MEMORY, "out of host memory"), false)
#define FAIL_IN(error, ...) (error_prepend(error, __VA_ARGS__), false)

#ifdef __cplusplus
}
#endif
