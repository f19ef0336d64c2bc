// Tells AddressSanitizer which pool memory is idle. In other builds it compiles to nothing.
#ifndef FY_PINNED_POISON_H
#define FY_PINNED_POISON_H

#include "pinned/options.h"

#if defined(__SANITIZE_ADDRESS__)
#define FY_HAS_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define FY_HAS_ASAN
#endif
#endif

#ifdef FY_HAS_ASAN
#include <sanitizer/asan_interface.h>

static inline void fy_poison(const fy_pool_options *options, void *data, size_t bytes) {
  __asan_poison_memory_region(data, options->poisons_idle ? bytes : 0);
}

static inline void fy_unpoison(const fy_pool_options *options, void *data, size_t bytes) {
  __asan_unpoison_memory_region(data, options->poisons_idle ? bytes : 0);
}
#else
#define fy_poison(options, data, bytes) ((void)0)
#define fy_unpoison(options, data, bytes) ((void)0)
#endif

#endif
