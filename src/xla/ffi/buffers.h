// These functions match a call's operands or results, in order, against what its attributes
// declare. To take a buffer is to check it, note its address and move on to the next.
#ifndef FY_XLA_FFI_BUFFERS_H
#define FY_XLA_FFI_BUFFERS_H

#include "ferry/array.h"
#include "xla/ffi/attributes.h"

// This is a cursor over a call's operands, or over its results.
typedef struct fy_buffers {
  const char *role; // It is "operand" or "result", for messages.
  void *const *items;
  size_t count;
  size_t next;
} fy_buffers;

// This describes one buffer that a call site expects, and says where to store its address.
typedef struct fy_expected {
  ferry_type type;
  int64_t rank;
  const int64_t *dims;
  void **out_data;
} fy_expected;

// A bundle is one buffer of 32-bit words that holds several leaves, so that they cross as one copy.
typedef struct fy_bundle {
  const int64_t
      *offsets; // Each leaf's, in bytes, or -1 if it is outside. Null: there is no bundle.
  int64_t words;
  void *data; // It is the buffer of the current call.
} fy_bundle;

// This is a tree of leaves as a call site declares it. The buffers to expect are worked out once,
// so that a call has only to compare them.
typedef struct fy_declared_item {
  ferry_shape *shape;
  fy_expected *expected; // It has an element for each buffer.
  ferry_region *regions; // They point to the leaves of the current call.
  size_t leaf_count;
  size_t buffer_count; // A padded leaf counts twice, since its sizes are a buffer too.
  bool is_dynamic;     // Whether any leaf is.
  fy_bundle bundle;
} fy_declared_item;

// Gives the device shape whose text is in the attribute `name`.
FERRY_CHECKED ferry_error *fy_declared_shape_read(const fy_attributes *attributes, const char *name,
                                                  ferry_shape **out_shape);

// Reads the shape in the attribute `name`, the offsets in `bundle_name`, and the flag `compacted`.
// The caller zeroes `item` first, never moves it, and must free it even after a failure.
FERRY_CHECKED ferry_error *fy_declared_item_prepare(fy_declared_item *item,
                                                    const fy_attributes *attributes,
                                                    const char *name, const char *bundle_name);
void fy_declared_item_free(fy_declared_item *item);

static inline bool fy_declared_item_bundles(const fy_declared_item *item, size_t leaf) {
  return item->bundle.offsets != NULL && item->bundle.offsets[leaf] >= 0;
}

// These are the slow paths of the inline functions below.
FERRY_CHECKED ferry_error *fy_buffers_check_tokens(fy_buffers *buffers, size_t others);
void fy_buffers_place_bundled(fy_declared_item *item);
FY_FAILURE ferry_error *fy_buffers_refuse(const fy_buffers *buffers, const fy_expected *expected);

// Takes the ordering tokens, which are all but the last `others` buffers. It fails if there are too
// few buffers, so the functions below need not check that.
static inline FERRY_CHECKED ferry_error *fy_buffers_take_tokens(fy_buffers *buffers,
                                                                size_t others) {
  // An ordered call of JAX's has just one.
  if (buffers->count == others + 1 &&
      ((const XLA_FFI_Buffer *)buffers->items[0])->dtype == XLA_FFI_DataType_TOKEN) {
    buffers->next = 1;
    return NULL;
  }
  return buffers->count == others ? NULL : fy_buffers_check_tokens(buffers, others);
}

// The FFI has no numbers for the 6-bit floats, so XLA passes their buffers with no type.
static inline bool fy_buffer_has_type(const XLA_FFI_Buffer *buffer, ferry_type type) {
  return (ferry_type)buffer->dtype == type ||
         (buffer->dtype == XLA_FFI_DataType_INVALID &&
          (type == FERRY_TYPE_F6E2M3FN || type == FERRY_TYPE_F6E3M2FN));
}

static inline bool fy_buffer_matches(const XLA_FFI_Buffer *buffer, const fy_expected *expected) {
  int64_t axis = expected->rank;
  if (!fy_buffer_has_type(buffer, expected->type) || buffer->rank != axis) {
    return false;
  }
  while (--axis >= 0 && buffer->dims[axis] == expected->dims[axis]) {
  }
  return axis < 0;
}

// Takes `count` buffers. It runs in every call, so it is inline and keeps its position in a local.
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
  if (item->buffer_count == 0) {
    return NULL;
  }
  FY_TRY(fy_buffers_take(buffers, item->expected, item->buffer_count));
  if (item->bundle.offsets != NULL) {
    fy_buffers_place_bundled(item);
  }
  return NULL;
}

// Takes a buffer of the shape pred[].
static inline FERRY_CHECKED ferry_error *fy_buffers_take_flag(fy_buffers *buffers,
                                                              void **out_flag) {
  const XLA_FFI_Buffer *buffer = buffers->items[buffers->next];
  if (buffer->dtype != XLA_FFI_DataType_PRED || buffer->rank != 0) {
    return fy_buffers_refuse(buffers, &(fy_expected){.type = FERRY_TYPE_PRED});
  }
  *out_flag = buffer->data;
  buffers->next++;
  return NULL;
}

// Takes a status, which is a u8[N]. If `out_rows` is not null it also accepts several, as a
// u8[D,N]. The region covers the whole buffer.
FERRY_CHECKED ferry_error *fy_buffers_take_status(fy_buffers *buffers, ferry_region *out_status,
                                                  size_t *out_rows);

#endif
