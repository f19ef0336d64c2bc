#define FY_DEFINING_ERRORS
#include "base/error.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct ferry_error {
  ferry_code code;
  bool is_static;
  atomic_uint references;
  const char *message;
};

static ferry_error out_of_memory = {
    .code = FERRY_RESOURCE_EXHAUSTED, .is_static = true, .message = "out of host memory"};
static ferry_error timed_out = {
    .code = FERRY_DEADLINE_EXCEEDED, .is_static = true, .message = "the wait timed out"};
static ferry_error closed = {
    .code = FERRY_OUT_OF_RANGE, .is_static = true, .message = "it is closed"};
static ferry_error forked = {
    .code = FERRY_FAILED_PRECONDITION,
    .is_static = true,
    .message = "ferry cannot be used in a forked child of a process that has used it; fork first, "
               "or start the child with exec (in Python, the 'spawn' start method)"};

ferry_error *fy_fork_error(void) {
  return &forked;
}

ferry_error *fy_out_of_memory(void) {
  return &out_of_memory;
}

ferry_error *fy_timed_out(void) {
  return &timed_out;
}

ferry_error *fy_closed(void) {
  return &closed;
}

// Returns null when memory runs out.
__attribute__((format(printf, 3, 0))) static ferry_error *
format_error(ferry_code code, const char *cause, const char *format, va_list arguments) {
  va_list measured;
  va_copy(measured, arguments);
  int length = vsnprintf(NULL, 0, format, measured);
  va_end(measured);
  if (length < 0) {
    return NULL;
  }

  size_t capacity = (size_t)length + (cause ? strlen(cause) + sizeof ": " : 1);
  ferry_error *error = malloc(sizeof *error + capacity);
  if (error == NULL) {
    return NULL;
  }
  char *message = (char *)(error + 1);
  (void)vsnprintf(message, capacity, format, arguments);
  if (cause != NULL) {
    (void)snprintf(message + length, capacity - (size_t)length, ": %s", cause);
  }
  *error = (ferry_error){.code = code, .references = 1, .message = message};
  return error;
}

ferry_error *fy_error(ferry_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ferry_error *error = format_error(code, NULL, format, arguments);
  va_end(arguments);
  return error ? error : &out_of_memory;
}

ferry_error *fy_error_wrap(ferry_error *cause, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ferry_error *error = format_error(cause->code, cause->message, format, arguments);
  va_end(arguments);
  if (error == NULL) {
    return cause;
  }
  ferry_error_destroy(cause);
  return error;
}

ferry_error *fy_error_share(const ferry_error *error) {
  ferry_error *shared = (ferry_error *)error;
  if (shared != NULL && !shared->is_static) {
    atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
  }
  return shared;
}

ferry_error *fy_error_first(ferry_error *first, ferry_error *second) {
  if (first == NULL) {
    return second;
  }
  ferry_error_destroy(second);
  return first;
}

ferry_error *ferry_error_create(ferry_code code, const char *message) {
  bool is_failure = code > FERRY_OK && code <= FERRY_UNAUTHENTICATED;
  return fy_error(is_failure ? code : FERRY_UNKNOWN, "%s", message ? message : "");
}

ferry_code ferry_error_code(const ferry_error *error) {
  return error ? error->code : FERRY_OK;
}

const char *ferry_error_message(const ferry_error *error) {
  return error ? error->message : "";
}

void ferry_error_destroy(ferry_error *error) {
  if (error != NULL && !error->is_static &&
      atomic_fetch_sub_explicit(&error->references, 1, memory_order_acq_rel) == 1) {
    free(error);
  }
}
