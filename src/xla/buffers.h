// Matches a call's operands or results, in order, against what its attributes promise.
#ifndef FY_XLA_BUFFERS_H
#define FY_XLA_BUFFERS_H

#include "ferry/array.h"
#include "xla/attributes.h"

// One side of a call frame, and how much of it has been taken.
typedef struct fy_buffers {
  const char *role; // "operand" or "result".
  void *const *items;
  size_t count;
  size_t next;
} fy_buffers;

// A tree of leaves as a call site declares it, worked out once so that a call only compares.
typedef struct fy_item {
  ferry_shape *shape;
  struct fy_expected *expected; // One for each leaf.
  ferry_region *regions;        // Where the leaves of the current call are.
  size_t leaf_count;
  size_t buffer_count; // With the sizes of padded leaves.
} fy_item;

// Reads the shape in the attribute `name`, and the flag `compacted`. `item` starts zeroed, and
// needs freeing even after a failure.
FERRY_CHECKED ferry_error *fy_item_prepare(fy_item *item, const fy_attributes *attributes,
                                           const char *name);
void fy_item_free(fy_item *item);

// Takes the ordering tokens: all but the last `others` buffers, which the calls below may then
// take.
FERRY_CHECKED ferry_error *fy_buffers_take_tokens(fy_buffers *buffers, size_t others);

// Points the item's regions at its buffers.
FERRY_CHECKED ferry_error *fy_buffers_take_item(fy_buffers *buffers, fy_item *item);

// Takes a pred[].
FERRY_CHECKED ferry_error *fy_buffers_take_flag(fy_buffers *buffers, ferry_region *out_flag);

// Takes a u8[N] or, with `out_rows`, also a u8[D,N]. The region covers all of it.
FERRY_CHECKED ferry_error *fy_buffers_take_status(fy_buffers *buffers, ferry_region *out_status,
                                                  size_t *out_rows);

#endif
