// What a fuzz target defines, and how it reports a broken promise.
#ifndef FERRY_TESTS_FUZZ_FUZZ_H
#define FERRY_TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Returns zero.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Aborts, which makes libFuzzer save the input. Unlike assert, it is in every build.
#define fuzz_check(condition)                                                                      \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      (void)fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition);                 \
      abort();                                                                                     \
    }                                                                                              \
  } while (0)

#endif
