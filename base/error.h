// How a failure travels: a function returns false or NULL and leaves one sentence in an Error.
// Only cli/ prints it or exits.
//
// Outside cli/ a message knows no flags. It names a setting in backticks, as `max_memory` or with a
// value as `device=cpu`, and the command line shows that as --max-memory or --device cpu.
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  FAULT_NONE,
  FAULT_FAILED,  // the work could not be done
  FAULT_USAGE,   // the caller asked for something that makes no sense
  FAULT_MEMORY,  // host or device memory ran out, so a smaller attempt may succeed
} Fault;

typedef struct {
  Fault fault;
  char message[1024];
} Error;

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
