#include <string.h>

#include "shape/shape.h"

typedef bool layouts_match_fn(const ferry_shape *a, const ferry_shape *b);

static bool same_list(const int64_t *a, const int64_t *b, int32_t count) {
  return memcmp(a, b, (size_t)count * sizeof *a) == 0;
}

static bool trees_match(const ferry_shape *a, const ferry_shape *b,
                        layouts_match_fn *layouts_match) {
  if (a == b) {
    return true;
  }
  if (a->type != b->type || a->child_count != b->child_count) {
    return false;
  }
  if (a->type != FERRY_TYPE_TUPLE) {
    return a->rank == b->rank && a->dynamic_axes == b->dynamic_axes &&
           same_list(a->dims, b->dims, a->rank) && layouts_match(a, b);
  }
  for (size_t i = 0; i < a->child_count; i++) {
    if (!trees_match(a->children[i], b->children[i], layouts_match)) {
      return false;
    }
  }
  return true;
}

static bool same_layout(const ferry_shape *a, const ferry_shape *b) {
  return a->element_bits == b->element_bits && a->memory_space == b->memory_space &&
         same_list(a->minor_to_major, b->minor_to_major, a->rank);
}

bool ferry_shape_equal(const ferry_shape *a, const ferry_shape *b) {
  return a->hash == b->hash && trees_match(a, b, same_layout);
}

static bool is_unit_axis(const ferry_shape *leaf, int64_t axis) {
  return leaf->dims[axis] == 1 && !(leaf->dynamic_axes >> axis & 1);
}

// Both have the same dimensions, so `b` has as many non-unit axes as `a`, and `b_axis` stays valid.
static bool same_order_in_memory(const ferry_shape *a, const ferry_shape *b) {
  const int64_t *b_axis = b->minor_to_major;
  for (int32_t i = 0; i < a->rank; i++) {
    if (is_unit_axis(a, a->minor_to_major[i])) {
      continue;
    }
    while (is_unit_axis(b, *b_axis)) {
      b_axis++;
    }
    if (*b_axis++ != a->minor_to_major[i]) {
      return false;
    }
  }
  return true;
}

bool fy_shape_same_elements(const ferry_shape *a, const ferry_shape *b) {
  return trees_match(a, b, same_order_in_memory);
}
