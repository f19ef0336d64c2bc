// The bytes of one leaf on a device: its image, which holds the elements, and its stored sizes.
#ifndef FY_VALUE_LEAF_H
#define FY_VALUE_LEAF_H

#include "ferry/array.h"
#include "layout/batch.h"
#include "shape/shape.h"

static inline bool fy_leaf_is_dynamic(const ferry_shape *leaf) {
  return leaf->dynamic_axes != 0;
}

// Whether the leaf's elements share bytes on the device.
static inline bool fy_leaf_is_packed(const ferry_shape *leaf) {
  return leaf->type_bits > 0 && leaf->type_bits < 8;
}

static inline bool fy_axis_is_dynamic(const ferry_shape *leaf, int32_t axis) {
  return (leaf->dynamic_axes >> axis) & 1;
}

static inline bool fy_region_is_padded(const ferry_shape *leaf, const ferry_region *region) {
  return fy_leaf_is_dynamic(leaf) && region->padded_sizes != NULL;
}

// The device address of a dynamic leaf's sizes.
static inline char *fy_region_sizes(const ferry_shape *leaf, const ferry_region *region) {
  return region->padded_sizes ? region->padded_sizes : (char *)region->data + leaf->data_bytes;
}

// How much of the leaf's memory its live elements span.
size_t fy_leaf_image_elements(const ferry_shape *leaf, const int64_t *live, bool padded);
size_t fy_leaf_image_bytes(const ferry_shape *leaf, const int64_t *live, bool padded);

// Fills `strides` with the image's byte strides, for elements of the host's size. Returns them, or
// null if the image is dense and row-major.
const int64_t *fy_leaf_image_strides(const ferry_shape *leaf, const int64_t *live, bool padded,
                                     int64_t *strides);

// How to convert between that image and host memory. The result points into its arguments.
fy_layout_spec fy_leaf_spec(const ferry_shape *leaf, const int64_t *live, bool padded,
                            const int64_t *host_byte_strides, bool msb_first);

// Whether the image is the host's bytes as they are. It may give a false negative.
static inline bool fy_leaf_is_verbatim(const ferry_shape *leaf, bool padded,
                                       const int64_t *host_byte_strides) {
  return host_byte_strides == NULL && leaf->is_row_major && leaf->type_bits >= 8 && !padded;
}

// Both add the conversion of a whole image, in memory that the CPU can address, to a batch. The
// dims and strides must last until that is finished. Encoding returns the image's size.
size_t fy_leaf_encode(fy_batch *batch, const ferry_shape *leaf, const ferry_view *view, bool padded,
                      bool msb_first, void *image);
void fy_leaf_decode(fy_batch *batch, const ferry_shape *leaf, const void *image,
                    const int64_t *live, bool padded, bool msb_first, const ferry_view *view);

// `stored` needs no alignment.
void fy_leaf_encode_sizes(const ferry_shape *leaf, const int64_t *live, void *stored);

// Gives the live sizes of any leaf, reading `stored` only for a dynamic one, and checks them.
FERRY_CHECKED ferry_error *fy_leaf_decode_sizes(const ferry_shape *leaf, size_t index,
                                                const void *stored, int64_t *out_live);

// `origin` says where the sizes came from, such as "stored".
FERRY_CHECKED ferry_error *fy_leaf_check_sizes(const ferry_shape *leaf, size_t index,
                                               const int64_t *live, const char *origin);

#endif
