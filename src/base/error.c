#define FY_DEFINING_ERRORS
#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>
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

ferry_error *fy_error_share(const ferry_error *error) {
  ferry_error *shared = (ferry_error *)error;
  if (shared != NULL && !shared->is_static) {
    atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
  }
  return shared;
}

ferry_error *ferry_error_create(ferry_code code, const char *message) {
  message = message ? message : "";
  size_t bytes = strlen(message) + 1;
  ferry_error *error = malloc(sizeof *error + bytes);
  if (error == NULL) {
    return &out_of_memory;
  }
  bool is_failure = code > FERRY_OK && code <= FERRY_UNAUTHENTICATED;
  *error = (ferry_error){.code = is_failure ? code : FERRY_UNKNOWN,
                         .references = 1,
                         .message = memcpy(error + 1, message, bytes)};
  return error;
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
