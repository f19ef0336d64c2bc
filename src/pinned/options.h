// What a pool is made with.
#ifndef FY_PINNED_OPTIONS_H
#define FY_PINNED_OPTIONS_H

#include <stdbool.h>

#include "base/error.h"
#include "base/signal.h"

// Where slabs come from. They are aligned at least as the pool's blocks are.
typedef struct fy_slab_source {
  void *context;
  // `out_token` is passed to `free` with the slab.
  ferry_error *(*allocate)(void *context, size_t bytes, void **out_data, void **out_token);
  void (*free)(void *context, void *data, size_t bytes, void *token);
  // Blocks until all the work queued so far that could use the memory has run, whoever queued it.
  // Null if there can be none, and then exported blocks are not held.
  ferry_error *(*await_users)(void *context);
} fy_slab_source;

// What a pool does when it has no block to give.
typedef enum fy_fallback {
  FY_FALLBACK_NONE,   // FERRY_RESOURCE_EXHAUSTED, or the source's error.
  FY_FALLBACK_SILENT, // Ordinary memory, counted.
  FY_FALLBACK_WARN,   // The same, with one warning in the pool's life.
} fy_fallback;

typedef struct fy_pool_options {
  const char *name; // For messages, such as "pinned memory". Not copied.
  fy_slab_source source;
  size_t limit_bytes;
  size_t slab_bytes; // The least that the pool grows by, where the limit allows.
  size_t alignment;  // 64 or 256.
  fy_fallback fallback;
  // If set, the pool trims itself before it grows once this much is idle, and it trims and retries
  // if the source runs out.
  size_t max_idle_bytes;
  size_t max_held_bytes; // See held.h.
  bool poisons_idle;     // For host memory: AddressSanitizer then reports any use of an idle block.
  fy_signal *block_returned; // Notified whenever a block does. May be null.
} fy_pool_options;

#endif
