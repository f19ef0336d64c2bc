// Where each leaf of a shape lies in a payload. The table is computed once, and kept by the shape.
//
// A payload is a whole tree in one block: for each leaf, space for its elements at the bounds, and
// then its stored sizes. Feeds keep their items this way, callbacks stage their operands and
// results this way, and a small dynamic result comes back this way.
#ifndef FY_VALUE_OFFSETS_H
#define FY_VALUE_OFFSETS_H

#include "base/numbers.h"
#include "shape/shape.h"

// Up to this size, fetching all the elements is quicker than a second wait to fetch only live ones.
#define FY_SMALL_PAYLOAD_BYTES (256 * FY_KIB)

typedef struct fy_leaf {
  const ferry_shape *shape;
  size_t index;
  size_t offset;
  size_t bytes;           // Of its elements at the bounds.
  size_t sizes_bytes;     // Of its stored sizes. Zero unless it is dynamic.
  size_t first_dim;       // Where its sizes start in a list of every leaf's sizes.
  size_t unpacked_offset; // Where a sub-byte leaf can be unpacked, counted from the payload's end.
} fy_leaf;

typedef struct fy_offsets {
  size_t payload_bytes;
  size_t unpacked_bytes; // The sub-byte leaves together, at a byte an element.
  fy_leaf leaves[];
} fy_offsets;

// A leaf's alignment: enough for any element, or a cache line if the leaf is large enough to gain.
// Programs space their bundles by this rule, so changing it would cost them their single copy.
static inline size_t fy_payload_alignment(size_t bytes) {
  return bytes >= 256 ? FY_CACHE_LINE : 16;
}

// Gives the shape its table. fy_check_shape calls this.
FERRY_CHECKED ferry_error *fy_offsets_compute(const ferry_shape *shape);

// Null until the shape has passed fy_check_shape.
static inline const fy_offsets *fy_offsets_of(const ferry_shape *shape) {
  return atomic_load_explicit(&shape->offsets, memory_order_acquire);
}

// Declares `leaf` and runs the statement that follows for each leaf of a checked shape.
#define FY_FOR_EACH_LEAF(leaf, shape)                                                              \
  for (const fy_leaf *(leaf) = fy_offsets_of(shape)->leaves,                                       \
                     *fy_end = (leaf) + (shape)->leaf_count;                                       \
       (leaf) < fy_end; (leaf)++)

#endif
