// A shape's lifetime and its parts.
#include "shape/shape.h"

#include <stdlib.h>

#include "base/numbers.h"

ferry_shape *ferry_shape_retain(const ferry_shape *shape) {
  ferry_shape *retained = (ferry_shape *)shape;
  if (retained != NULL) {
    atomic_fetch_add_explicit(&retained->references, 1, memory_order_relaxed);
  }
  return retained;
}

void ferry_shape_release(ferry_shape *shape) {
  if (shape == NULL || atomic_fetch_sub_explicit(&shape->references, 1, memory_order_acq_rel) > 1) {
    return;
  }
  for (size_t i = 0; i < shape->child_count; i++) {
    ferry_shape_release((ferry_shape *)shape->children[i]);
  }
  if (shape->depth > 1) {
    free((void *)atomic_load_explicit(&shape->leaves, memory_order_relaxed));
  }
  free(atomic_load_explicit(&shape->offsets, memory_order_relaxed));
  free(shape);
}

// Returns the end of what it wrote.
static const ferry_shape **collect_leaves(const ferry_shape *shape, const ferry_shape **next) {
  if (shape->type != FERRY_TYPE_TUPLE) {
    *next++ = shape;
  }
  for (size_t i = 0; i < shape->child_count; i++) {
    next = collect_leaves(shape->children[i], next);
  }
  return next;
}

ferry_error *fy_shape_list_leaves(const ferry_shape *shape, const ferry_shape *const **out_leaves) {
  const ferry_shape **list = malloc(fy_max(shape->leaf_count, 1) * sizeof *list);
  if (list == NULL) {
    return fy_out_of_memory();
  }
  collect_leaves(shape, list);

  const ferry_shape *const *rival = NULL;
  if (atomic_compare_exchange_strong(&((ferry_shape *)shape)->leaves, &rival, list)) {
    *out_leaves = list;
  } else {
    free(list);
    *out_leaves = rival;
  }
  return NULL;
}

// Finds a leaf by walking the tree, which is slower than the list of leaves but needs no memory.
static const ferry_shape *descend_to_leaf(const ferry_shape *shape, size_t index) {
  while (shape->type == FERRY_TYPE_TUPLE) {
    const ferry_shape *const *child = shape->children;
    for (; index >= (*child)->leaf_count; child++) {
      index -= (*child)->leaf_count;
    }
    shape = *child;
  }
  return shape;
}

const ferry_shape *ferry_shape_leaf(const ferry_shape *shape, size_t index) {
  if (index >= shape->leaf_count) {
    return NULL;
  }
  const ferry_shape *const *leaves;
  ferry_error *error = fy_shape_leaves(shape, &leaves);
  if (error != NULL) {
    ferry_error_destroy(error);
    return descend_to_leaf(shape, index);
  }
  return leaves[index];
}

const ferry_shape *ferry_shape_child(const ferry_shape *shape, size_t index) {
  return index < shape->child_count ? shape->children[index] : NULL;
}

int64_t ferry_shape_device_bytes(const ferry_shape *shape, int32_t pointer_bytes) {
  if (shape->type == FERRY_TYPE_TUPLE) {
    return (int64_t)shape->child_count * pointer_bytes;
  }
  return (int64_t)(shape->data_bytes + fy_stored_size_bytes(shape));
}

ferry_type ferry_shape_type(const ferry_shape *shape) {
  return shape->type;
}

int32_t ferry_shape_rank(const ferry_shape *shape) {
  return shape->rank;
}

const int64_t *ferry_shape_dims(const ferry_shape *shape) {
  return shape->dims;
}

const int64_t *ferry_shape_minor_to_major(const ferry_shape *shape) {
  return shape->minor_to_major;
}

uint64_t ferry_shape_dynamic_axes(const ferry_shape *shape) {
  return shape->dynamic_axes;
}

int64_t ferry_shape_element_bits(const ferry_shape *shape) {
  return shape->element_bits;
}

int64_t ferry_shape_memory_space(const ferry_shape *shape) {
  return shape->memory_space;
}

size_t ferry_shape_child_count(const ferry_shape *shape) {
  return shape->child_count;
}

size_t ferry_shape_leaf_count(const ferry_shape *shape) {
  return shape->leaf_count;
}

size_t ferry_shape_tuple_count(const ferry_shape *shape) {
  return shape->tuple_count;
}

size_t ferry_shape_dim_count(const ferry_shape *shape) {
  return shape->dim_count;
}
