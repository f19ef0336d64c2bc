#include "value/value.h"

#include <string.h>

void fy_value_encode(const fy_value *value, const ferry_view *views, bool msb_first) {
  fy_batch batch;
  fy_value_begin_batch(&batch, value->shape);
  FY_FOR_EACH_LEAF (leaf, value->shape) {
    const ferry_view *view = &views[leaf->index];
    char *image = fy_value_image(value, leaf);
    if (fy_value_is_plain_copy(value, view)) {
      fy_batch_copy(&batch, image, view->data, leaf->bytes);
      continue;
    }
    size_t bytes = fy_leaf_encode(&batch, leaf->shape, view, fy_value_is_padded(value, leaf),
                                  msb_first, image);
    if (leaf->sizes_bytes > 0) {
      size_t tail_bytes = fy_value_tail_bytes(value, leaf, bytes);
      if (tail_bytes > 0) {
        memset(image + bytes, 0, tail_bytes);
      }
      fy_leaf_encode_sizes(leaf->shape, view->dims, fy_value_sizes(value, leaf));
    }
  }
  fy_batch_finish(&batch);
}

ferry_error *fy_value_read_sizes(const fy_value *value, int64_t *out_live) {
  FY_FOR_EACH_LEAF (leaf, value->shape) {
    const char *stored = leaf->sizes_bytes > 0 ? fy_value_sizes(value, leaf) : NULL;
    FY_TRY(fy_leaf_decode_sizes(leaf->shape, leaf->index, stored, out_live + leaf->first_dim));
  }
  return NULL;
}

void fy_value_decode(const fy_value *value, const int64_t *live, const ferry_view *views,
                     bool msb_first) {
  fy_batch batch;
  fy_value_begin_batch(&batch, value->shape);
  FY_FOR_EACH_LEAF (leaf, value->shape) {
    const ferry_view *view = &views[leaf->index];
    const char *image = fy_value_image(value, leaf);
    if (fy_value_is_plain_copy(value, view)) {
      fy_batch_copy(&batch, view->data, image, leaf->bytes);
    } else {
      fy_leaf_decode(&batch, leaf->shape, image, live ? live + leaf->first_dim : leaf->shape->dims,
                     fy_value_is_padded(value, leaf), msb_first, view);
    }
  }
  fy_batch_finish(&batch);
}

size_t fy_views_copy_bytes(const ferry_shape *shape) {
  return shape->leaf_count * sizeof(ferry_view) + 2 * shape->dim_count * sizeof(int64_t);
}

const int64_t *fy_numbers_copy(int64_t **next, const int64_t *numbers, int32_t count) {
  if (numbers == NULL) {
    return NULL;
  }
  int64_t *copy = *next;
  *next += count;
  return memcpy(copy, numbers, (size_t)count * sizeof *numbers);
}

const ferry_view *fy_views_copy(const ferry_shape *shape, const ferry_view *views, void *storage) {
  ferry_view *copies = storage;
  int64_t *numbers = (int64_t *)(copies + shape->leaf_count);
  for (size_t i = 0; i < shape->leaf_count; i++) {
    copies[i] = views[i];
    copies[i].dims = fy_numbers_copy(&numbers, views[i].dims, views[i].rank);
    copies[i].byte_strides = fy_numbers_copy(&numbers, views[i].byte_strides, views[i].rank);
  }
  return copies;
}
