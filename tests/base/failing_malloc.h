// Counts and fails the calls to malloc and calloc of a program that links failing_malloc.
#ifndef FERRY_TESTS_FAILING_MALLOC_H
#define FERRY_TESTS_FAILING_MALLOC_H

#include <stdbool.h>
#include <stddef.h>

size_t malloc_calls(void);

// Lets `successes` calls pass and fails the one after.
void malloc_fail_after(size_t successes);

// Returns whether the failure happened, and calls it off if not.
bool malloc_has_failed(void);

#endif
