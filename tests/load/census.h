// What the kernel says of this process's threads and memory.
#ifndef FERRY_TESTS_CENSUS_H
#define FERRY_TESTS_CENSUS_H

#include <stddef.h>

typedef struct census {
  size_t threads;
  size_t awake;
  size_t switches; // A sleeping thread adds one each time that it has woken.
} census;

// Of the threads whose names start with `prefix`, leaving out the caller.
census census_take(const char *prefix);

// Returns once there are at least `threads` of them, and all are asleep.
census census_await_sleep(const char *prefix, size_t threads);

size_t census_resident_bytes(void);

#endif
