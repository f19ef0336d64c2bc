// Making the nodes of a tree. Every limit on a shape is enforced here.
#ifndef FY_SHAPE_BUILD_H
#define FY_SHAPE_BUILD_H

#include "shape/shape.h"

// Makes an array or a token. `options` must be a whole struct: its struct_size is not read.
FERRY_CHECKED ferry_error *fy_leaf_create(ferry_type type, int32_t rank, const int64_t *dims,
                                          const ferry_array_options *options,
                                          ferry_shape **out_shape);

// Takes the references to the children, but only if it succeeds.
FERRY_CHECKED ferry_error *fy_tuple_create(const ferry_shape *const *children, size_t count,
                                           ferry_shape **out_shape);

// The E(n) that a type has in a device shape.
static inline int64_t fy_device_element_bits(const ferry_shape *leaf) {
  return leaf->type_bits < 8 ? leaf->type_bits : 0;
}

// Errors for the limits that the parser checks before it has a node to make.
FY_FAILURE ferry_error *fy_too_deep(void);
FY_FAILURE ferry_error *fy_too_many_leaves(void);
FY_FAILURE ferry_error *fy_too_many_tuples(void);

#endif
