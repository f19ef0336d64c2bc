#include "support/failing_malloc.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

// The linker's --wrap chooses the symbols.
#define WRAP(result, name, ...)                                                                    \
  result real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
  result wrapped_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                     \
  result wrapped_##name(__VA_ARGS__)

// Relaxed, or counting would order the threads and hide their races from ThreadSanitizer.
#define LOAD(counter) atomic_load_explicit(&(counter), memory_order_relaxed)
#define ADD(counter, amount) atomic_fetch_add_explicit(&(counter), amount, memory_order_relaxed)
#define SUBTRACT(counter, amount) ADD(counter, -(size_t)(amount))

static atomic_size_t calls;
static atomic_size_t first_failure = SIZE_MAX;
static atomic_bool failure_lasts;
static atomic_size_t bytes_left = SIZE_MAX;
static atomic_size_t live_blocks;
static atomic_size_t mapped_bytes;

size_t malloc_calls(void) {
  return calls;
}

size_t malloc_live_blocks(void) {
  return live_blocks;
}

size_t malloc_mapped_bytes(void) {
  return mapped_bytes;
}

void malloc_fail_after(size_t successes) {
  failure_lasts = false;
  first_failure = calls + successes;
}

void malloc_run_out_after(size_t successes) {
  failure_lasts = true;
  first_failure = calls + successes;
}

bool malloc_is_failing(void) {
  return first_failure < calls;
}

bool malloc_has_failed(void) {
  size_t planned = atomic_exchange(&first_failure, SIZE_MAX);
  return planned < calls;
}

void malloc_cap(size_t bytes) {
  bytes_left = bytes;
}

int malloc_check_empty(void **state) {
  (void)state;
  malloc_cap(SIZE_MAX);
  size_t leaked_blocks = atomic_exchange(&live_blocks, 0);
  if (leaked_blocks > 0) {
    (void)fprintf(stderr, "%zu blocks are still allocated\n", leaked_blocks);
  }
  return leaked_blocks == 0 ? 0 : -1;
}

static bool fits_under_cap(size_t bytes) {
  size_t left = LOAD(bytes_left);
  while (left != SIZE_MAX && bytes <= left &&
         !atomic_compare_exchange_weak(&bytes_left, &left, left - bytes)) {
  }
  return bytes <= left;
}

static bool is_granted(size_t bytes) {
  size_t call = ADD(calls, 1);
  size_t planned = LOAD(first_failure);
  if (call == planned || (call > planned && LOAD(failure_lasts)) || !fits_under_cap(bytes)) {
    errno = ENOMEM;
    return false;
  }
  return true;
}

static void *count_block(void *block) {
  ADD(live_blocks, block != NULL);
  return block;
}

WRAP(void *, malloc, size_t bytes) {
  return is_granted(bytes) ? count_block(real_malloc(bytes)) : NULL;
}

WRAP(void *, calloc, size_t count, size_t bytes) {
  return is_granted(count * bytes) ? count_block(real_calloc(count, bytes)) : NULL;
}

WRAP(void *, realloc, void *block, size_t bytes) {
  bool is_new = block == NULL;
  void *moved = is_granted(bytes) ? real_realloc(block, bytes) : NULL;
  return is_new ? count_block(moved) : moved;
}

WRAP(void *, aligned_alloc, size_t alignment, size_t bytes) {
  return is_granted(bytes) ? count_block(real_aligned_alloc(alignment, bytes)) : NULL;
}

WRAP(int, posix_memalign, void **out_block, size_t alignment, size_t bytes) {
  int status = is_granted(bytes) ? real_posix_memalign(out_block, alignment, bytes) : ENOMEM;
  ADD(live_blocks, status == 0);
  return status;
}

WRAP(int, vasprintf, char **out_text, const char *format, va_list arguments) {
  int length = is_granted(0) ? real_vasprintf(out_text, format, arguments) : -1;
  ADD(live_blocks, length >= 0);
  return length;
}

WRAP(void, free, void *block) {
  SUBTRACT(live_blocks, block != NULL);
  real_free(block);
}

static size_t in_whole_pages(size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

WRAP(void *, mmap, void *at, size_t bytes, int access, int flags, int file, off_t offset) {
  void *data = is_granted(bytes) ? real_mmap(at, bytes, access, flags, file, offset) : MAP_FAILED;
  ADD(mapped_bytes, data == MAP_FAILED ? 0 : in_whole_pages(bytes));
  return data;
}

WRAP(int, munmap, void *data, size_t bytes) {
  SUBTRACT(mapped_bytes, in_whole_pages(bytes));
  return real_munmap(data, bytes);
}

WRAP(int, pthread_create, pthread_t *out_thread, const pthread_attr_t *attributes,
     void *(*run)(void *), void *context) {
  return is_granted(0) ? real_pthread_create(out_thread, attributes, run, context) : EAGAIN;
}
