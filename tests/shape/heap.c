#include "heap.h"

#include "support/check.h"

void *real_malloc(size_t bytes) __asm__("__real_malloc");
void real_free(void *block) __asm__("__real_free");
void *counted_malloc(size_t bytes) __asm__("__wrap_malloc");
void counted_free(void *block) __asm__("__wrap_free");

heap_state heap = {.bytes_left = SIZE_MAX};

void *counted_malloc(size_t bytes) {
  if (++heap.calls == heap.failing_call || bytes > heap.bytes_left) {
    return NULL;
  }
  heap.bytes_left -= bytes;
  heap.live_blocks++;
  return real_malloc(bytes);
}

void counted_free(void *block) {
  heap.live_blocks -= block != NULL;
  real_free(block);
}

void heap_reset(void) {
  heap = (heap_state){.bytes_left = SIZE_MAX, .live_blocks = heap.live_blocks};
}

int heap_check_empty(void **state) {
  (void)state;
  size_t leaked_blocks = heap.live_blocks;
  heap.live_blocks = 0;
  heap_reset();
  assert_int_equal(leaked_blocks, 0);
  return 0;
}
