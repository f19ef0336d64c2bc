// The short way through a feed, for a small plain value that the calling thread copies itself.
//
// It takes one lock at each end and makes no error. Whenever anything is unusual, from a bad
// argument to a full queue, it does nothing and leaves the call to the general path.
#ifndef FY_TRANSFER_EXPRESS_H
#define FY_TRANSFER_EXPRESS_H

#include "base/trace.h"
#include "queue/steps.h"
#include "transfer/feed.h"
#include "transfer/payload.h"

// The copy is made under the queue's lock.
#define FY_MAX_EXPRESS_BYTES (4 * FY_KIB)

static inline bool fy_express_is_open(const fy_feed *feed, const ferry_stream *stream,
                                      int64_t timeout_ns) {
  return fy_works_in_place(feed->device, stream) && timeout_ns >= FERRY_FOREVER &&
         !fy_in_forked_child && atomic_load_explicit(&fy_tracer, memory_order_relaxed) == NULL;
}

// The shape's leaves if it is small, plain and has `count` of them, and otherwise null.
static inline const ferry_shape *const *fy_express_leaves(const ferry_shape *shape, size_t count) {
  bool suits = shape->is_plain && shape->total_packed_bytes <= FY_MAX_EXPRESS_BYTES &&
               shape->leaf_count == count;
  return suits ? fy_leaves_of(shape) : NULL;
}

// Whether these are dense views of the shape's leaves. If so it gives the payload's size.
static inline bool fy_express_takes_views(const ferry_shape *shape, const ferry_view *views,
                                          size_t count, size_t *out_payload_bytes) {
  const ferry_shape *const *leaves = fy_express_leaves(shape, count);
  if (leaves == NULL || views == NULL) {
    return false;
  }
  size_t end = 0;
  for (size_t i = 0; i < count; i++) {
    const ferry_shape *leaf = leaves[i];
    const ferry_view *view = &views[i];
    if (view->type != (int32_t)leaf->type || view->rank != leaf->rank || view->data == NULL ||
        view->byte_strides != NULL || (view->dims == NULL && leaf->rank > 0)) {
      return false;
    }
    for (int32_t axis = 0; axis < leaf->rank; axis++) {
      if (view->dims[axis] != leaf->dims[axis]) {
        return false;
      }
    }
    fy_payload_place_static(&end, leaf);
  }
  *out_payload_bytes = end;
  return true;
}

// The same for regions.
static inline bool fy_express_takes_regions(const ferry_shape *shape, const ferry_region *regions,
                                            size_t count, size_t *out_payload_bytes) {
  const ferry_shape *const *leaves = fy_express_leaves(shape, count);
  if (leaves == NULL || regions == NULL) {
    return false;
  }
  size_t end = 0;
  for (size_t i = 0; i < count; i++) {
    if (regions[i].data == NULL || regions[i].size_bytes < leaves[i]->packed_bytes) {
      return false;
    }
    fy_payload_place_static(&end, leaves[i]);
  }
  *out_payload_bytes = end;
  return true;
}

// An item to fill in and pass to fy_queue_end_push, or null.
static inline fy_item *fy_express_begin_push(fy_feed *feed, const ferry_shape *shape,
                                             size_t header_bytes, size_t payload_bytes) {
  if (!fy_queue_begin_push(&feed->queue, shape->total_packed_bytes)) {
    return NULL;
  }
  fy_item *item = fy_room_place_quickly(feed->room, shape, header_bytes, payload_bytes);
  if (item == NULL) {
    fy_queue_abort_push(&feed->queue);
  }
  return item;
}

#endif
