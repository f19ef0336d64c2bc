#include "value/leaf.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "device bytes are little-endian");
_Static_assert(sizeof(size_t) == sizeof(int64_t), "byte sizes need 63 bits");

size_t fy_leaf_image_elements(const ferry_shape *leaf, const int64_t *live, bool padded) {
  if (!fy_leaf_is_dynamic(leaf)) {
    return leaf->element_count;
  }
  int64_t most_major = leaf->minor_to_major[leaf->rank - 1];
  size_t elements = 1;
  for (int32_t axis = 0; axis < leaf->rank; axis++) {
    if (live[axis] == 0) {
      return 0;
    }
    elements *= (size_t)(padded && axis != most_major ? leaf->dims[axis] : live[axis]);
  }
  return elements;
}

size_t fy_leaf_image_bytes(const ferry_shape *leaf, const int64_t *live, bool padded) {
  if (!fy_leaf_is_dynamic(leaf)) {
    return leaf->packed_bytes;
  }
  size_t elements = fy_leaf_image_elements(leaf, live, padded);
  size_t bits = (size_t)leaf->type_bits;
  return bits >= 8 ? elements * (bits / 8) : (elements + 8 / bits - 1) / (8 / bits);
}

const int64_t *fy_leaf_image_strides(const ferry_shape *leaf, const int64_t *live, bool padded,
                                     int64_t *strides) {
  const int64_t *extents = padded ? leaf->dims : live;
  bool is_dense = leaf->is_row_major;
  size_t stride = (size_t)leaf->host_element_bytes;
  for (int32_t i = 0; i < leaf->rank; i++) {
    int64_t axis = leaf->minor_to_major[i];
    strides[axis] = (int64_t)stride;
    stride *= (size_t)extents[axis];
    is_dense = is_dense && (extents[axis] == live[axis] || i == leaf->rank - 1);
  }
  return is_dense || leaf->packed_bytes == 0 ? NULL : strides;
}

fy_layout_spec fy_leaf_spec(const ferry_shape *leaf, const int64_t *live, bool padded,
                            const int64_t *host_byte_strides, bool msb_first) {
  return (fy_layout_spec){
      .rank = leaf->rank,
      .element_bits = leaf->type_bits,
      .msb_first = msb_first,
      .dims = live,
      .extents = padded ? leaf->dims : NULL,
      .minor_to_major = leaf->minor_to_major,
      .host_byte_strides = host_byte_strides,
  };
}

size_t fy_leaf_encode(fy_batch *batch, const ferry_shape *leaf, const ferry_view *view, bool padded,
                      bool msb_first, void *image) {
  size_t bytes = fy_leaf_image_bytes(leaf, view->dims, padded);
  if (bytes == 0 || fy_leaf_is_verbatim(leaf, padded, view->byte_strides)) {
    fy_batch_copy(batch, image, view->data, bytes);
    return bytes;
  }
  fy_layout_spec spec = fy_leaf_spec(leaf, view->dims, padded, view->byte_strides, msb_first);
  fy_batch_gather(batch, &spec, view->data, 0, bytes, image);
  return bytes;
}

void fy_leaf_decode(fy_batch *batch, const ferry_shape *leaf, const void *image,
                    const int64_t *live, bool padded, bool msb_first, const ferry_view *view) {
  size_t bytes = fy_leaf_image_bytes(leaf, live, padded);
  if (bytes == 0 || fy_leaf_is_verbatim(leaf, padded, view->byte_strides)) {
    fy_batch_copy(batch, view->data, image, bytes);
    return;
  }
  fy_layout_spec spec = fy_leaf_spec(leaf, live, padded, view->byte_strides, msb_first);
  fy_batch_scatter(batch, &spec, view->data, 0, bytes, image);
}

void fy_leaf_encode_sizes(const ferry_shape *leaf, const int64_t *live, void *stored) {
  for (int32_t axis = 0; axis < leaf->rank; axis++) {
    int32_t size = (int32_t)live[axis];
    memcpy((char *)stored + (size_t)axis * sizeof size, &size, sizeof size);
  }
}

ferry_error *fy_leaf_check_sizes(const ferry_shape *leaf, size_t index, const int64_t *live,
                                 const char *origin) {
  for (int32_t axis = 0; axis < leaf->rank; axis++) {
    const char *fault = NULL;
    if (live[axis] < 0) {
      fault = "which is negative";
    } else if (!fy_axis_is_dynamic(leaf, axis) && live[axis] != leaf->dims[axis]) {
      fault = "but that dimension is static";
    } else if (live[axis] > leaf->dims[axis]) {
      fault = "which is above its bound";
    }
    if (fault != NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT,
                      "the %s size of dimension %d of leaf %zu, %s, is %" PRId64 ", %s", origin,
                      axis, index, fy_shape_brief(leaf).text, live[axis], fault);
    }
  }
  return NULL;
}

ferry_error *fy_leaf_decode_sizes(const ferry_shape *leaf, size_t index, const void *stored,
                                  int64_t *out_live) {
  if (!fy_leaf_is_dynamic(leaf)) {
    for (int32_t axis = 0; axis < leaf->rank; axis++) {
      out_live[axis] = leaf->dims[axis];
    }
    return NULL;
  }
  for (int32_t axis = 0; axis < leaf->rank; axis++) {
    int32_t size;
    memcpy(&size, (const char *)stored + (size_t)axis * sizeof size, sizeof size);
    out_live[axis] = size;
  }
  return fy_leaf_check_sizes(leaf, index, out_live, "stored");
}
