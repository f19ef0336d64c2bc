// A set of disjoint address ranges. The nodes belong to the caller, so nothing here can fail.
#ifndef FY_PINNED_RANGES_H
#define FY_PINNED_RANGES_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct fy_range {
  char *data;
  size_t bytes;
  struct fy_range *lower;
  struct fy_range *higher;
} fy_range;

// Zeroed memory is an empty set. The caller's lock guards it.
typedef struct fy_ranges {
  fy_range *root;
  atomic_uintptr_t begin;
  atomic_uintptr_t end;
} fy_ranges;

void fy_ranges_insert(fy_ranges *ranges, fy_range *range);
void fy_ranges_remove(fy_ranges *ranges, fy_range *range);

// The range that holds `address`, or null.
fy_range *fy_ranges_find(const fy_ranges *ranges, uintptr_t address);

// Any range that shares a byte with the `bytes` at `address`, or null.
fy_range *fy_ranges_find_overlap(const fy_ranges *ranges, uintptr_t address, size_t bytes);

// A filter that needs no lock, since old and new bounds both cover any range that stays in the set.
static inline bool fy_ranges_may_hold(fy_ranges *ranges, uintptr_t address) {
  return address >= atomic_load_explicit(&ranges->begin, memory_order_relaxed) &&
         address < atomic_load_explicit(&ranges->end, memory_order_relaxed);
}

#endif
