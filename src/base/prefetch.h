// Prefetches memory that another thread used last, for writing. The range need not be valid.
#ifndef FY_BASE_PREFETCH_H
#define FY_BASE_PREFETCH_H

#include <stdint.h>

#include "base/numbers.h"

// Small items lie one after another, and a cache miss takes as long as handling several of them.
enum {
  FY_PREFETCH_AHEAD_BYTES = 1024,
  FY_PREFETCH_LINES = 3,
};

static inline void fy_prefetch_to_write_after(const void *data) {
  for (uintptr_t line = 0; line < FY_PREFETCH_LINES; line++) {
    uintptr_t address = (uintptr_t)data + FY_PREFETCH_AHEAD_BYTES + line * FY_CACHE_LINE;
#if defined(__x86_64__)
    // The builtin would fetch the line only for reading, unless built for one kind of processor.
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch((void *)address, 1);
#endif
  }
}

#endif
