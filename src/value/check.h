// Checks on what a caller describes, made before any byte moves.
#ifndef FY_VALUE_CHECK_H
#define FY_VALUE_CHECK_H

#include "ferry/buffer.h"
#include "value/value.h"

// Copies a caller's allocator, which must have both functions. Null gives a zeroed one.
FERRY_CHECKED ferry_error *fy_allocator_read(const ferry_allocator *given,
                                             ferry_allocator *out_known);

FERRY_CHECKED ferry_error *fy_check_new_shape(const ferry_shape *shape);

// Refuses a shape whose bytes no transfer can lay out. A shape that passes gets its table of
// offsets, and checking it again costs one load.
static inline FERRY_CHECKED ferry_error *fy_check_shape(const ferry_shape *shape) {
  return fy_offsets_of(shape) != NULL ? NULL : fy_check_new_shape(shape);
}

static inline const ferry_shape *const *fy_leaves_of(const ferry_shape *checked_shape) {
  return atomic_load_explicit(&checked_shape->leaves, memory_order_acquire);
}

// The rest need a checked shape, or one of its leaves.
FERRY_CHECKED ferry_error *fy_check_regions(const ferry_shape *shape, const ferry_region *regions,
                                            size_t count);

// Checks views that a value of `shape` will be read from.
FERRY_CHECKED ferry_error *fy_check_source(const ferry_shape *shape, const ferry_view *views,
                                           size_t count);

// Checks views that a value of `shape` will be written to. Their dynamic axes are left to
// fy_check_fit, which compares them with the live sizes.
FERRY_CHECKED ferry_error *fy_check_destination(const ferry_shape *shape, const ferry_view *views,
                                                size_t count);
FERRY_CHECKED ferry_error *fy_check_fit(const ferry_shape *shape, const ferry_view *views,
                                        const int64_t *live);

// Quick tests of whether one memcpy can move a plain leaf to or from a view or a region. They build
// no error, and false means only that the full checks above must decide.
static inline bool fy_view_is_dense_leaf(const ferry_view *view, const ferry_shape *leaf) {
  if (view->type != (int32_t)leaf->type || view->rank != leaf->rank || view->data == NULL ||
      view->byte_strides != NULL || (view->dims == NULL && leaf->rank > 0)) {
    return false;
  }
  int32_t axis = 0;
  while (axis < leaf->rank && view->dims[axis] == leaf->dims[axis]) {
    axis++;
  }
  return axis == leaf->rank;
}

static inline bool fy_region_holds(const ferry_region *region, size_t bytes) {
  return region->data != NULL && region->size_bytes >= bytes;
}

#endif
