// A value is a tree of leaves in the form that a device holds. The CPU encodes and decodes it here.
#ifndef FY_VALUE_VALUE_H
#define FY_VALUE_VALUE_H

#include "value/leaf.h"
#include "value/offsets.h"

// The leaves are in `payload` if there is one, and otherwise in `regions`. `padded` says which
// dynamic leaves are padded, or `regions` does if `padded` is null.
typedef struct fy_value {
  const ferry_shape *shape; // It has passed fy_check_shape.
  const ferry_region *regions;
  char *payload;
  const bool *padded;
} fy_value;

static inline char *fy_value_image(const fy_value *value, const fy_leaf *leaf) {
  return value->payload ? value->payload + leaf->offset : value->regions[leaf->index].data;
}

// Only for a dynamic leaf.
static inline char *fy_value_sizes(const fy_value *value, const fy_leaf *leaf) {
  return value->payload ? value->payload + leaf->offset + leaf->bytes
                        : fy_region_sizes(leaf->shape, &value->regions[leaf->index]);
}

static inline bool fy_value_is_padded(const fy_value *value, const fy_leaf *leaf) {
  return leaf->sizes_bytes > 0 &&
         (value->padded ? value->padded[leaf->index]
                        : value->regions[leaf->index].padded_sizes != NULL);
}

// How many zeros must follow an image of `image_bytes`. A program may read all of a padded leaf,
// but nothing reads a payload beyond its images.
static inline size_t fy_value_tail_bytes(const fy_value *value, const fy_leaf *leaf,
                                         size_t image_bytes) {
  return value->payload == NULL && fy_value_is_padded(value, leaf) ? leaf->bytes - image_bytes : 0;
}

// Whether each of a leaf's `bytes` is the view's own, judged without reading the leaf's shape,
// which in a large tree is in no cache. It may give a false negative.
static inline bool fy_value_is_plain_copy(const fy_value *value, const ferry_view *view) {
  return value->shape->is_plain && view->byte_strides == NULL;
}

// Begins a batch for the host's copies of a checked shape's leaves.
static inline void fy_value_begin_batch(fy_batch *batch, const ferry_shape *shape) {
  const fy_offsets *offsets = fy_offsets_of(shape);
  fy_batch_begin(batch, fy_max(offsets->payload_bytes, offsets->unpacked_bytes));
}

// The next three need memory that the CPU can address. `live` lists the sizes of every leaf in
// turn.

// Writes the elements and the sizes of checked views.
void fy_value_encode(const fy_value *value, const ferry_view *views, bool msb_first);

// Reads the stored sizes and checks them.
FERRY_CHECKED ferry_error *fy_value_read_sizes(const fy_value *value, int64_t *out_live);

// Copies the live elements to checked views. `live` may be null if no leaf is dynamic.
void fy_value_decode(const fy_value *value, const int64_t *live, const ferry_view *views,
                     bool msb_first);

// Copies checked views with their dims and strides, but not their elements, to aligned `storage`.
size_t fy_views_copy_bytes(const ferry_shape *shape);
const ferry_view *fy_views_copy(const ferry_shape *shape, const ferry_view *views, void *storage);

// Copies dims or strides, which may be null, to `*next` and advances it.
const int64_t *fy_numbers_copy(int64_t **next, const int64_t *numbers, int32_t count);

#endif
