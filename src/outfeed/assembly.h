// Puts the blocks of a message's parts in their places.
//
// A message has a buffer for each leaf, and a second for a dynamic leaf's sizes. A part has a leaf
// for each buffer, and a start that says where that block goes. ferry/outfeed.h has the rules.
#ifndef FY_OUTFEED_ASSEMBLY_H
#define FY_OUTFEED_ASSEMBLY_H

#include "feed/item.h"

static inline size_t fy_assembly_count_buffers(const ferry_shape *whole) {
  return whole->leaf_count + whole->dynamic_leaf_count;
}

// Both shapes have passed fy_check_shape.
FERRY_CHECKED ferry_error *fy_assembly_check(const ferry_shape *whole, const ferry_shape *part,
                                             const int64_t *starts);

// Fills the message's payload and live sizes from checked parts, whose starts follow each other in
// `starts`. It fails if a part has, or if the blocks do not add up to the message.
FERRY_CHECKED ferry_error *fy_assembly_fill(fy_item *message, fy_item *const *parts, size_t count,
                                            const int64_t *starts);

#endif
