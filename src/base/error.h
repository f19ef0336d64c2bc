// Making and passing on errors. An error is immutable and reference-counted.
#ifndef FY_BASE_ERROR_H
#define FY_BASE_ERROR_H

#include <stddef.h>

#include "ferry/error.h"

#define FY_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

// Returns from the calling function if `call` fails.
#define FY_TRY(call)                                                                               \
  do {                                                                                             \
    ferry_error *fy_try_error = (call);                                                            \
    if (fy_try_error != NULL) {                                                                    \
      return fy_try_error;                                                                         \
    }                                                                                              \
  } while (0)

// Returns an error that names the calling function and the argument if that is null.
#define FY_REQUIRE(argument)                                                                       \
  do {                                                                                             \
    if ((argument) == NULL) {                                                                      \
      return fy_error(FERRY_INVALID_ARGUMENT, "%s: %s is null", __func__, #argument);              \
    }                                                                                              \
  } while (0)

#define FY_FAILURE __attribute__((cold, returns_nonnull, warn_unused_result))

FY_FAILURE FY_PRINTF(2) ferry_error *fy_error(ferry_code code, const char *format, ...);

// Takes `cause` and returns it with "context: " in front.
FY_FAILURE FY_PRINTF(2) ferry_error *fy_error_wrap(ferry_error *cause, const char *format, ...);

// These four allocate nothing.
FY_FAILURE ferry_error *fy_out_of_memory(void);
FY_FAILURE ferry_error *fy_fork_error(void); // A child may have inherited the allocator's lock.
__attribute__((returns_nonnull)) ferry_error *fy_timed_out(void);
__attribute__((returns_nonnull)) ferry_error *fy_closed(void);

// Returns another reference to `error`. Accepts null.
ferry_error *fy_error_share(const ferry_error *error);

// Takes both, and returns the first that is not null.
ferry_error *fy_error_first(ferry_error *first, ferry_error *second);

// Sends a warning to the log hook. Call it with no lock held.
FY_PRINTF(1) void fy_warn(const char *format, ...);

// Clang's analyzer ignores returns_nonnull, and would follow a failed call as if it had succeeded.
#if defined(__clang_analyzer__) && !defined(FY_DEFINING_ERRORS)
static inline ferry_error *fy_not_null(ferry_error *error) {
  if (error == NULL) {
    __builtin_unreachable();
  }
  return error;
}
#define fy_error(...) fy_not_null(fy_error(__VA_ARGS__))
#define fy_error_wrap(...) fy_not_null(fy_error_wrap(__VA_ARGS__))
#define fy_out_of_memory() fy_not_null(fy_out_of_memory())
#endif

#endif
