// Errors and warnings. A fallible call returns an error that the caller owns, or null on success.
#ifndef FERRY_ERROR_H
#define FERRY_ERROR_H

#include "ferry/version.h"

#ifdef __cplusplus
extern "C" {
#endif

// XLA's status codes, by XLA's numbers.
typedef enum ferry_code {
  FERRY_OK = 0,
  FERRY_CANCELLED = 1,
  FERRY_UNKNOWN = 2,
  FERRY_INVALID_ARGUMENT = 3,
  FERRY_DEADLINE_EXCEEDED = 4, // A wait timed out.
  FERRY_NOT_FOUND = 5,
  FERRY_ALREADY_EXISTS = 6,
  FERRY_PERMISSION_DENIED = 7,
  FERRY_RESOURCE_EXHAUSTED = 8,
  FERRY_FAILED_PRECONDITION = 9,
  FERRY_ABORTED = 10,
  FERRY_OUT_OF_RANGE = 11, // A feed is closed, or a program failed because one was.
  FERRY_UNIMPLEMENTED = 12,
  FERRY_INTERNAL = 13,
  FERRY_UNAVAILABLE = 14, // No driver, or no device.
  FERRY_DATA_LOSS = 15,
  FERRY_UNAUTHENTICATED = 16,
} ferry_code;

typedef struct ferry_error ferry_error;

// Makes an error for a callback to return, with a copy of `message`. Never returns null: when
// memory runs out the result says so instead.
FERRY_API FERRY_CHECKED ferry_error *ferry_error_create(ferry_code code, const char *message);

// FERRY_OK for null.
FERRY_API ferry_code ferry_error_code(const ferry_error *error);

// Valid as long as the error is. Empty for null.
FERRY_API const char *ferry_error_message(const ferry_error *error);

// Accepts null.
FERRY_API void ferry_error_destroy(ferry_error *error);

typedef void ferry_log_fn(void *context, const char *message);

// Sends warnings to `log`, which any thread may call. They are dropped by default, and when `log`
// is null. A warning already on its way may still reach the hook that was replaced.
FERRY_API void ferry_log_set_hook(ferry_log_fn *log, void *context);

#ifdef __cplusplus
}
#endif

#endif
