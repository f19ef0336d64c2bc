// Counts, caps and fails the allocations of a program linked with --wrap=malloc and --wrap=free.
// For one thread only.
#ifndef FERRY_TESTS_SHAPE_HEAP_H
#define FERRY_TESTS_SHAPE_HEAP_H

#include <stddef.h>

typedef struct heap_state {
  size_t calls;
  size_t failing_call; // Counted from one. Zero: none.
  size_t bytes_left;   // Freeing gives nothing back, so this caps the work done as well.
  size_t live_blocks;
} heap_state;

extern heap_state heap;

// Starts counting calls afresh, with no cap and no failure.
void heap_reset(void);

// A CMocka teardown that resets the heap and fails if anything is still allocated.
int heap_check_empty(void **state);

#endif
