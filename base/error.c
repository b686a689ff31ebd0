#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_format(Error *error, Fault fault, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  error->fault = fault;
}

void error_prepend(Error *error, const char *format, ...) {
  Error inner = *error;
  char context[sizeof error->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context, sizeof context, format, arguments);
  va_end(arguments);
  error_format(error, inner.fault, "%s: %s", context, inner.message);
}
