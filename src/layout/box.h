// A stretch of an image starts and stops anywhere, but it is the union of a few boxes, each a range
// of indices on every axis. A box in turn is a stack of planes, and a plane is what kernels move.
#ifndef FY_LAYOUT_BOX_H
#define FY_LAYOUT_BOX_H

#include "layout/layout.h"

static inline size_t fy_host_element_bytes(int32_t element_bits) {
  return element_bits < 8 ? 1 : (size_t)element_bits / 8;
}

// Padding included.
static inline size_t fy_image_elements(const fy_layout *layout) {
  const struct fy_layout_axis *major = &layout->axes[layout->rank - 1];
  return major->extent * major->image_stride;
}

// Whether the host holds the image's elements side by side, and in the same order.
static inline bool fy_host_is_in_order(const fy_layout *layout) {
  const struct fy_layout_axis *minor = &layout->axes[0];
  return layout->rank == 1 && minor->size == minor->extent &&
         minor->host_stride == (ptrdiff_t)fy_host_element_bytes(layout->element_bits);
}

// One call of gather or scatter. Image offsets and strides count bytes, or elements if those are
// packed, so that a unit is always one byte on the host.
typedef struct fy_conversion {
  const fy_layout *layout;
  bool to_image;
  uint8_t *host;
  uint8_t *stretch;
} fy_conversion;

typedef struct fy_box_axis {
  size_t size;
  ptrdiff_t host_stride;
  ptrdiff_t image_stride;
} fy_box_axis;

typedef struct fy_box {
  uint8_t *host;
  ptrdiff_t image_offset; // From the start of the stretch.
  int32_t rank;
  fy_box_axis axes[FERRY_MAX_RANK]; // The image's most minor first.
} fy_box;

// Uses `box` up.
void fy_box_convert(const fy_conversion *conversion, fy_box *box);

#endif
