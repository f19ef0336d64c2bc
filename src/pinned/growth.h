// What a pool does when it has no idle block for a request: it grows, takes back held blocks, frees
// idle slabs to make way, or borrows from a sibling.
#ifndef FY_PINNED_GROWTH_H
#define FY_PINNED_GROWTH_H

#include "pinned/pool.h"

// A request to acquire or reserve a block, on the slow path. If it ends with neither `is_met` nor a
// `cause`, it failed for lack of space.
typedef struct fy_pool_request {
  size_t bytes; // Rounded up by fy_pool_block_bytes.
  bool only_reserves;
  bool replaces_idle;
  bool may_fall_back;
  bool is_met;
  ferry_block *block;
  ferry_error *cause;
} fy_pool_request;

// Can wait for the whole device.
void fy_pool_grow(fy_pool *pool, fy_pool_request *wanted);

// For a request that its own pool could not meet. Its cause stays unless this meets it.
void fy_pool_borrow(fy_pool *pool, fy_pool_request *wanted);

// Says why a request failed. Takes `cause`, which is null for a lack of space.
ferry_error *fy_pool_explain(fy_pool *pool, const char *verb, size_t bytes, bool could_grow,
                             ferry_error *cause);

// Gives back all of a family's memory, for its last user.
void fy_pool_empty(fy_pool *pool);

#endif
