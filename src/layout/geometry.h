// A stretch, or byte range, of an image is the union of a few boxes, each a range of indices on
// every axis. A box in turn is a stack of two-dimensional planes, which the kernels copy.
#ifndef FY_LAYOUT_GEOMETRY_H
#define FY_LAYOUT_GEOMETRY_H

#include "layout/layout.h"
#include "layout/plane.h"

static inline size_t fy_host_element_bytes(int32_t element_bits) {
  return element_bits < 8 ? 1 : (size_t)element_bits / 8;
}

// The number of elements in the image, padding included.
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

// One thread's work in a call of gather or scatter.
typedef struct fy_conversion {
  const fy_layout *layout;
  bool to_image;
  bool streams; // Large writes bypass the cache.
  uint8_t *host;
  uint8_t *stretch;
  size_t offset; // Of the stretch, in bytes.
  size_t bytes;
  size_t part; // Which slice of each box is this thread's.
  size_t parts;
} fy_conversion;

typedef struct fy_index_range {
  size_t first;
  size_t count;
} fy_index_range;

#define FY_MIN_ALIGNED_SHARE (4 * FY_CACHE_LINE)

// One of `parts` nearly equal pieces of [0, size). Long pieces start on multiples of a cache line.
static inline fy_index_range fy_share(size_t size, size_t part, size_t parts) {
  size_t unit = size / parts >= FY_MIN_ALIGNED_SHARE ? FY_CACHE_LINE : 1;
  size_t each = size / unit / parts;
  size_t spare = size / unit % parts;
  size_t first = (part * each + fy_min(part, spare)) * unit;
  return (fy_index_range){first, part == parts - 1 ? size - first : (each + (part < spare)) * unit};
}

// In a box, image offsets and strides count bytes, or elements if those are packed.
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

static inline fy_plane fy_directed_plane(const fy_conversion *conversion, uint8_t *host,
                                         uint8_t *image, size_t cell_bytes, fy_box_axis along,
                                         fy_box_axis across) {
  if (conversion->to_image) {
    return (fy_plane){image,
                      host,
                      cell_bytes,
                      {along.size, along.image_stride, along.host_stride},
                      {across.size, across.image_stride, across.host_stride}};
  }
  return (fy_plane){host,
                    image,
                    cell_bytes,
                    {along.size, along.host_stride, along.image_stride},
                    {across.size, across.host_stride, across.image_stride}};
}

#endif
