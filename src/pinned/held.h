// Exported blocks that have been released, and that another library's queued work may still use.
//
// That work may be on any stream, so only a wait for the whole device shows that it is over. Such a
// wait leaves the device idle for a moment. A pool therefore grows instead, until one wait would
// bring back enough blocks to last for a while. The pool's mutex guards the list.
#ifndef FY_PINNED_HELD_H
#define FY_PINNED_HELD_H

#include "pinned/heap.h"

enum {
  FY_HELD_FEWEST_BLOCKS = 2, // With fewer, a loop would wait on every step.
  FY_HELD_ENOUGH_BLOCKS = 8,
  FY_HELD_ENOUGH_BYTES = 64 << 20,
  FY_HELD_MOST_BLOCKS = 4096,
};

// Zeroed memory is an empty list.
typedef struct fy_held {
  ferry_block *first;
  size_t blocks;
  size_t bytes;
} fy_held;

static inline void fy_held_add(fy_held *held, ferry_block *block) {
  block->next = held->first;
  held->first = block;
  held->blocks++;
  held->bytes += block->bytes;
}

// Whether a pool that has no idle block should wait for these, rather than grow.
static inline bool fy_held_is_worth_a_wait(const fy_held *held, size_t max_bytes) {
  return (held->blocks >= FY_HELD_FEWEST_BLOCKS && held->bytes >= max_bytes) ||
         (held->blocks >= FY_HELD_ENOUGH_BLOCKS && held->bytes >= FY_HELD_ENOUGH_BYTES) ||
         held->blocks >= FY_HELD_MOST_BLOCKS;
}

#endif
