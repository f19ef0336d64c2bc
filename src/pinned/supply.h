// A pool's dealings with its source: how large a slab to ask for, and when not to ask.
//
// Its lock is held across calls to the source, so that threads that miss at once pin one slab
// between them, and none is refused for space that another is about to fill or free. Only a thread
// that would call the source itself takes the lock; the pool's mutex is not held meanwhile.
#ifndef FY_PINNED_SUPPLY_H
#define FY_PINNED_SUPPLY_H

#include "base/wait.h"
#include "pinned/heap.h"
#include "pinned/options.h"

// Zeroed but for `options`, it is ready. The lock guards all that follows it.
typedef struct fy_supply {
  const fy_pool_options *options;
  fy_blocking_lock lock;
  size_t last_large_bytes; // The size of the latest slab above the usual size.
  ferry_error *refusal;    // The source's last error, until it recovers.
  size_t refused_bytes;    // The least that it has refused since it last recovered.
  unsigned pause;          // How many growths do not ask for that much after a refusal.
  unsigned pause_left;
} fy_supply;

// A slab of `needed` to `most_bytes` bytes. If the caller `can_do_without`, a small one that the
// source has refused lately fails with that error again, and the source is not asked.
FERRY_CHECKED ferry_error *fy_supply_get(fy_supply *supply, size_t needed, size_t most_bytes,
                                         bool can_do_without, fy_slab **out_slab);

// Takes a list of slabs, which may be empty.
void fy_supply_give_back(fy_supply *supply, fy_slab *slabs);

void fy_supply_forget_refusal(fy_supply *supply);

#endif
