// CMocka for C++, and assertions on statuses.
#ifndef FERRY_TESTS_XLA_BACKEND_CHECKS_H
#define FERRY_TESTS_XLA_BACKEND_CHECKS_H

#include <csetjmp>
#include <cstdarg>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"

extern "C" {
#include <cmocka.h>
}
// These would rename members of the standard library and of XLA in any header that follows.
#undef fail
#undef skip

// Gives a StatusOr's value.
#define assert_ok(...) ::ferry::test::CheckOk((__VA_ARGS__), __FILE__, __LINE__)

// The status must have the code, and a message that contains each of the strings that follow.
#define assert_fails(status, code, ...)                                                            \
  ::ferry::test::CheckFails((status), absl::StatusCode::code, {__VA_ARGS__}, __FILE__, __LINE__)

// Like assert_true, but a failure prints failure_context.
#define assert_holds(condition)                                                                    \
  ((condition) ? (void)0 : ::ferry::test::Fail(#condition, __FILE__, __LINE__))

#define assert_same_text(a, b) ::ferry::test::CheckSameText((a), (b), __FILE__, __LINE__)

namespace ferry::test {

// What a failure prints first, such as the case that a loop is on.
inline std::string failure_context;

[[noreturn]] inline void Fail(const std::string &message, const char *file, int line) {
  print_error("%s\n", failure_context.c_str());
  print_error("%s\n", message.c_str());
  _fail(file, line);
  __builtin_unreachable();
}

inline void SkipUnless(bool condition, const char *reason) {
  if (!condition) {
    print_message("%s\n", reason);
    _skip(__FILE__, __LINE__);
  }
}

inline void CheckOk(const absl::Status &status, const char *file, int line) {
  if (!status.ok()) {
    Fail("unexpected " + status.ToString(), file, line);
  }
}

template <typename T> T CheckOk(absl::StatusOr<T> result, const char *file, int line) {
  CheckOk(result.status(), file, line);
  return *std::move(result);
}

inline void CheckFails(const absl::Status &status, absl::StatusCode code,
                       std::initializer_list<const char *> phrases, const char *file, int line) {
  for (const char *phrase : phrases) {
    if (status.code() != code || !absl::StrContains(status.message(), phrase)) {
      Fail("expected " + absl::Status(code, phrase).ToString() + ", got " + status.ToString(), file,
           line);
    }
  }
}

inline void CheckSameText(const std::string &a, const std::string &b, const char *file, int line) {
  if (a != b) {
    Fail(a.substr(0, 400) + "\nis not\n" + b.substr(0, 400), file, line);
  }
}

} // namespace ferry::test

#endif
