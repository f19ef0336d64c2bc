// A record of the transfers that the adapter asks of libferry, which the linker lets the test wrap.
#ifndef FERRY_TESTS_XLA_BACKEND_CALLS_H
#define FERRY_TESTS_XLA_BACKEND_CALLS_H

#include <string>

namespace ferry::test {

// Gives those since the last time, such as "read sizes f32[<=8]{0}; download f32[<=8]{0}".
std::string TakeCalls();

} // namespace ferry::test

#define assert_calls(expected) assert_same_text(::ferry::test::TakeCalls(), expected)

#endif
