// How a pool calls its source: how large a slab to ask for, and when to back off after a refusal.
// The pool's lock for growth guards a supply, and its mutex is not held during these calls.
#ifndef FY_PINNED_SUPPLY_H
#define FY_PINNED_SUPPLY_H

#include "pinned/heap.h"
#include "pinned/options.h"

// To initialise it, zero it and set `options`.
typedef struct fy_supply {
  const fy_pool_options *options;
  size_t last_large_bytes; // The size of the latest slab above the usual size.
  ferry_error *refusal;    // The source's last error, until it recovers.
  size_t refused_bytes;    // The smallest size refused since the source last recovered.
  unsigned pause;          // After a refusal, how many growths avoid asking for that size.
  unsigned pause_left;
} fy_supply;

// Gets a slab of `needed` to `most_bytes` bytes. If the caller `can_do_without`, a request of up to
// the usual slab size that the source has lately refused fails again without calling the source.
FERRY_CHECKED ferry_error *fy_supply_get(fy_supply *supply, size_t needed, size_t most_bytes,
                                         bool can_do_without, fy_slab **out_slab);

// Takes a list of slabs, which may be empty.
void fy_supply_give_back(fy_supply *supply, fy_slab *slabs);

void fy_supply_forget_refusal(fy_supply *supply);

#endif
