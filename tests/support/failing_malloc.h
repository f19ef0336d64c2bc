// Counts, caps and fails the allocations of a program that links failing_malloc: each way in which
// ferry gets memory or a thread. Shared libraries' allocations go unseen. All of it is thread-safe.
#ifndef FERRY_TESTS_FAILING_MALLOC_H
#define FERRY_TESTS_FAILING_MALLOC_H

#include <stdbool.h>
#include <stddef.h>

size_t malloc_calls(void);
size_t malloc_live_blocks(void);
size_t malloc_mapped_bytes(void);

// Lets `successes` calls pass and fails the one after, or all that come after.
void malloc_fail_after(size_t successes);
void malloc_run_out_after(size_t successes);

// Returns whether a failure has happened. The second also calls off those still to come.
bool malloc_is_failing(void);
bool malloc_has_failed(void);

// Fails the calls that would take the total from now past `bytes`. Freeing gives nothing back, so
// this caps the work done as well. SIZE_MAX is no cap.
void malloc_cap(size_t bytes);

// A CMocka teardown that lifts the cap and fails if anything is still allocated.
int malloc_check_empty(void **state);

#endif
