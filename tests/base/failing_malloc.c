#include "base/failing_malloc.h"

#include <stdatomic.h>
#include <stdint.h>

// The linker's --wrap chooses the symbols.
void *real_malloc(size_t bytes) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t bytes) __asm__("__real_calloc");
void *wrapped_malloc(size_t bytes) __asm__("__wrap_malloc");
void *wrapped_calloc(size_t count, size_t bytes) __asm__("__wrap_calloc");

static atomic_size_t calls;
static atomic_size_t failing_call = SIZE_MAX;

size_t malloc_calls(void) {
  return calls;
}

void malloc_fail_after(size_t successes) {
  failing_call = calls + successes;
}

bool malloc_has_failed(void) {
  return atomic_exchange(&failing_call, SIZE_MAX) < calls;
}

// Relaxed, or counting would order the threads and hide their races from ThreadSanitizer.
static bool this_call_fails(void) {
  return atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed) ==
         atomic_load_explicit(&failing_call, memory_order_relaxed);
}

void *wrapped_malloc(size_t bytes) {
  return this_call_fails() ? NULL : real_malloc(bytes);
}

void *wrapped_calloc(size_t count, size_t bytes) {
  return this_call_fails() ? NULL : real_calloc(count, bytes);
}
