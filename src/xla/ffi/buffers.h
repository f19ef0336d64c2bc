// Matches a call's operands or results, in order, against what its attributes promise.
#ifndef FY_XLA_FFI_BUFFERS_H
#define FY_XLA_FFI_BUFFERS_H

#include "ferry/array.h"
#include "xla/ffi/attributes.h"

// One side of a call frame, and how much of it has been taken.
typedef struct fy_buffers {
  const char *role; // "operand" or "result".
  void *const *items;
  size_t count;
  size_t next;
} fy_buffers;

// One buffer as a call site declares it.
typedef struct fy_expected {
  ferry_type type;
  int64_t rank;
  const int64_t *dims;
  void **out_data;
} fy_expected;

// A tree of leaves as a call site declares it, worked out once so that a call only compares.
typedef struct fy_declared_item {
  ferry_shape *shape;
  fy_expected *expected; // One for each buffer.
  ferry_region *regions; // Where the leaves of the current call are.
  size_t leaf_count;
  size_t buffer_count; // With the sizes of padded leaves.
} fy_declared_item;

// Reads the shape in the attribute `name`, and the flag `compacted`. `item` starts zeroed, and
// needs freeing even after a failure.
FERRY_CHECKED ferry_error *
fy_declared_item_prepare(fy_declared_item *item, const fy_attributes *attributes, const char *name);
void fy_declared_item_free(fy_declared_item *item);

FERRY_CHECKED ferry_error *fy_buffers_check_tokens(fy_buffers *buffers, size_t others);
FY_FAILURE ferry_error *fy_buffers_refuse(const fy_buffers *buffers, const fy_expected *expected);

// Takes the ordering tokens: all but the last `others` buffers, which the calls below may then
// take.
static inline FERRY_CHECKED ferry_error *fy_buffers_take_tokens(fy_buffers *buffers,
                                                                size_t others) {
  return buffers->count == others ? NULL : fy_buffers_check_tokens(buffers, others);
}

static inline bool fy_buffer_matches(const XLA_FFI_Buffer *buffer, const fy_expected *expected) {
  int64_t axis = expected->rank;
  if ((ferry_type)buffer->dtype != expected->type || buffer->rank != axis) {
    return false;
  }
  while (--axis >= 0 && buffer->dims[axis] == expected->dims[axis]) {
  }
  return axis < 0;
}

// This runs for every buffer of every call, so it is inline and keeps its place in a local.
static inline FERRY_CHECKED ferry_error *
fy_buffers_take(fy_buffers *buffers, const fy_expected *expected, size_t count) {
  void *const *next = buffers->items + buffers->next;
  for (const fy_expected *end = expected + count; expected < end; expected++, next++) {
    const XLA_FFI_Buffer *buffer = *next;
    if (!fy_buffer_matches(buffer, expected)) {
      buffers->next = (size_t)(next - buffers->items);
      return fy_buffers_refuse(buffers, expected);
    }
    *expected->out_data = buffer->data;
  }
  buffers->next += count;
  return NULL;
}

// Points the item's regions at its buffers.
static inline FERRY_CHECKED ferry_error *fy_buffers_take_item(fy_buffers *buffers,
                                                              fy_declared_item *item) {
  return item->buffer_count > 0 ? fy_buffers_take(buffers, item->expected, item->buffer_count)
                                : NULL;
}

// Takes a pred[].
FERRY_CHECKED ferry_error *fy_buffers_take_flag(fy_buffers *buffers, ferry_region *out_flag);

// Takes a u8[N] or, with `out_rows`, also a u8[D,N]. The region covers all of it.
FERRY_CHECKED ferry_error *fy_buffers_take_status(fy_buffers *buffers, ferry_region *out_status,
                                                  size_t *out_rows);

#endif
