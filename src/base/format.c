// Errors with formatted messages. This file uses only public calls, so both libraries can link it.
#define FY_DEFINING_ERRORS
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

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
  const char *text = ferry_error_message(cause);
  ferry_error *error = fy_error(ferry_error_code(cause), "%s: %s", context, text);
  // If memory ran out, the new error says only that, and the cause alone is more useful.
  bool is_whole = strncmp(ferry_error_message(error), context, (size_t)length) == 0;
  free(context);
  ferry_error_destroy(is_whole ? cause : error);
  return is_whole ? error : cause;
}

ferry_error *fy_error_first(ferry_error *first, ferry_error *second) {
  if (first == NULL) {
    return second;
  }
  ferry_error_destroy(second);
  return first;
}
