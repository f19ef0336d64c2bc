// Checks on what a caller describes, made before any byte moves.
#ifndef FY_TRANSFER_CHECK_H
#define FY_TRANSFER_CHECK_H

#include "ferry/buffer.h"
#include "transfer/leaf.h"

// Copies a caller's allocator, which must have both functions. Null gives a zeroed one.
FERRY_CHECKED ferry_error *fy_allocator_read(const ferry_allocator *given,
                                             ferry_allocator *out_known);

// Refuses a shape whose bytes no transfer can lay out. Afterwards fy_leaves_of works on it.
FERRY_CHECKED ferry_error *fy_check_shape(const ferry_shape *shape);

static inline const ferry_shape *const *fy_leaves_of(const ferry_shape *checked_shape) {
  return atomic_load_explicit(&checked_shape->leaves, memory_order_acquire);
}

// The rest need a checked shape.
FERRY_CHECKED ferry_error *fy_check_regions(const ferry_shape *shape, const ferry_region *regions,
                                            size_t count);

// Views to read a value of `shape` from.
FERRY_CHECKED ferry_error *fy_check_source(const ferry_shape *shape, const ferry_view *views,
                                           size_t count);

// Views to write a value of `shape` to. On dynamic axes they are checked by fy_check_room.
FERRY_CHECKED ferry_error *fy_check_destination(const ferry_shape *shape, const ferry_view *views,
                                                size_t count);
FERRY_CHECKED ferry_error *fy_check_room(const ferry_shape *shape, const ferry_view *views,
                                         const int64_t *live);

// Copies checked views with their dims and strides, but not their elements, to aligned `storage`.
size_t fy_views_copy_bytes(const ferry_shape *shape);
const ferry_view *fy_views_copy(const ferry_shape *shape, const ferry_view *views, void *storage);

// Copies dims or strides, which may be null, to `*next` and advances it.
const int64_t *fy_numbers_copy(int64_t **next, const int64_t *numbers, int32_t count);

#endif
