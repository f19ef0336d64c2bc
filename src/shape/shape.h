// A shape's fields, for the code that moves its bytes.
#ifndef FY_SHAPE_SHAPE_H
#define FY_SHAPE_SHAPE_H

#include <stdatomic.h>

#include "base/error.h"
#include "ferry/shape.h"

struct ferry_shape {
  ferry_type type;

  // For arrays. In tuples and tokens these are zero, but `is_row_major` is set and no list is null.
  int32_t rank;
  const int64_t *dims;
  const int64_t *minor_to_major;
  uint64_t dynamic_axes;
  int64_t element_bits; // The layout's E(n), or 0.
  int64_t memory_space;
  int32_t type_bits;          // ferry_type_bits(type).
  int32_t host_element_bytes; // One for a sub-byte type.
  bool is_row_major;
  size_t element_count; // At the bounds.
  size_t packed_bytes;  // The elements at the bounds, at `type_bits` each.
  size_t data_bytes;    // The space that XLA gives them, and so the offset of the stored sizes.

  // Tuples.
  size_t child_count;
  const ferry_shape *const *children;

  // The whole tree. The sum of its leaves' sizes, on the device or the host, is at most INT64_MAX.
  size_t leaf_count;
  size_t tuple_count;
  size_t dim_count;
  size_t dynamic_leaf_count;
  size_t total_packed_bytes;
  int32_t depth;
  bool has_odd_element_bits; // Some E(n) is not its leaf's `type_bits`, so no transfer can honour
                             // it.
  bool is_plain; // Every leaf is static, row-major and in whole bytes: a memcpy moves it.

  _Atomic(const ferry_shape *const *) leaves; // Use fy_shape_leaves.
  _Atomic(struct fy_offsets *) offsets;       // Set by src/value on first use, and freed here.
  atomic_size_t references;

  // For this folder alone.
  const ferry_shape *self; // Serves as a leaf's one-entry list of leaves.
  uint64_t hash;           // Equal shapes have equal hashes.
  size_t tip_count;        // Leaves and empty tuples, which share one limit.
  size_t footprint_bytes;  // The leaves' sizes, each the larger of its host and device forms.
  bool is_device_form;     // ferry_shape_to_device would change nothing.
  bool is_compact;         // ferry_shape_to_compact would change nothing.
};

// What follows the data in a leaf's device buffer: if it is dynamic, an int32 for each dimension.
static inline size_t fy_stored_size_bytes(const ferry_shape *leaf) {
  return leaf->dynamic_axes != 0 ? (size_t)leaf->rank * sizeof(int32_t) : 0;
}

FERRY_CHECKED ferry_error *fy_shape_list_leaves(const ferry_shape *shape,
                                                const ferry_shape *const **out_leaves);

// The leaves as a flat list that lives as long as the shape. A nested tuple builds it on first use,
// because a list for every subtree would not be linear in the tree's size. After one success,
// `shape->leaves` may be read directly.
static inline FERRY_CHECKED ferry_error *fy_shape_leaves(const ferry_shape *shape,
                                                         const ferry_shape *const **out_leaves) {
  *out_leaves = atomic_load_explicit(&shape->leaves, memory_order_acquire);
  return *out_leaves != NULL ? NULL : fy_shape_list_leaves(shape, out_leaves);
}

// Whether the two have the same nesting, types, dimensions, dynamic axes and order of elements in
// memory. E(n), S(n) and the place in the layout of a static axis of size one do not count.
bool fy_shape_same_elements(const ferry_shape *a, const ferry_shape *b);

// `shape` made static at `dims`, which holds its dim_count sizes.
FERRY_CHECKED ferry_error *fy_shape_with_dims(const ferry_shape *shape, const int64_t *dims,
                                              ferry_shape **out_shape);

// A shape's text for a message, ending in "..." if it is too long. Use it within one expression:
// fy_error(code, "%s", fy_shape_brief(shape).text).
typedef struct fy_brief {
  char text[320];
} fy_brief;

fy_brief fy_shape_brief(const ferry_shape *shape);

#endif
