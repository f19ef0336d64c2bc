// CMocka, and assertions on ferry's errors.
#ifndef FERRY_TESTS_CHECK_H
#define FERRY_TESTS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "ferry/error.h"

#define assert_ok(call) check_ok((call), __FILE__, __LINE__)

// The call must fail with `code` and a message that contains each of the strings that follow.
#define assert_fails(call, code, ...)                                                              \
  check_fails((call), (code), (const char *const[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)

static inline void check_ok(ferry_error *error, const char *file, int line) {
  if (error != NULL) {
    print_error("unexpected error %d: %s\n", ferry_error_code(error), ferry_error_message(error));
    ferry_error_destroy(error);
    _fail(file, line);
    __builtin_unreachable();
  }
}

static inline void check_fails(ferry_error *error, ferry_code code, const char *const *phrases,
                               const char *file, int line) {
  while (*phrases != NULL && strstr(ferry_error_message(error), *phrases) != NULL) {
    phrases++;
  }
  int matches = ferry_error_code(error) == code && *phrases == NULL;
  if (!matches) {
    print_error("expected error %d with \"%s\", got %d: %s\n", code, *phrases ? *phrases : "",
                ferry_error_code(error), ferry_error_message(error));
  }
  ferry_error_destroy(error);
  if (!matches) {
    _fail(file, line);
  }
}

#endif
