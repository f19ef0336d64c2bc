// The parts of base/error.h that libferry_xla uses, made from libferry's public calls.
#define FY_DEFINING_ERRORS
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

ferry_error *fy_out_of_memory(void) {
  return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "out of host memory");
}

ferry_error *fy_error(ferry_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *message;
  int length = vasprintf(&message, format, arguments);
  va_end(arguments);
  if (length < 0) {
    return fy_out_of_memory();
  }
  ferry_error *error = ferry_error_create(code, message);
  free(message);
  return error;
}

ferry_error *fy_error_wrap(ferry_error *cause, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *context;
  int length = vasprintf(&context, format, arguments);
  va_end(arguments);
  if (length < 0) {
    return cause;
  }
  ferry_error *error =
      fy_error(ferry_error_code(cause), "%s: %s", context, ferry_error_message(cause));
  free(context);
  ferry_error_destroy(cause);
  return error;
}
