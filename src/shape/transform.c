// Shapes made from other shapes. A subtree that would not change is shared, not copied.
#include <string.h>

#include "shape/build.h"
#include "shape/stack.h"

typedef struct transform {
  // `dims` starts at the subtree's own sizes, and is null for a transform that takes none.
  bool (*keeps)(const ferry_shape *subtree, const int64_t *dims);
  ferry_error *(*remake)(const ferry_shape *leaf, const int64_t *dims, ferry_shape **out_leaf);
} transform;

static ferry_error *push_transformed(fy_shape_stack *stack, const transform *how,
                                     const ferry_shape *shape, const int64_t *dims) {
  if (how->keeps(shape, dims)) {
    return fy_stack_push(stack, ferry_shape_retain(shape));
  }
  if (shape->type != FERRY_TYPE_TUPLE) {
    ferry_shape *leaf;
    FY_TRY(how->remake(shape, dims, &leaf));
    return fy_stack_push(stack, leaf);
  }
  for (size_t i = 0; i < shape->child_count; i++) {
    FY_TRY(push_transformed(stack, how, shape->children[i], dims));
    dims = dims ? dims + shape->children[i]->dim_count : NULL;
  }
  return fy_stack_fold(stack, shape->child_count);
}

static ferry_error *apply(const transform *how, const ferry_shape *shape, const int64_t *dims,
                          ferry_shape **out_shape) {
  fy_shape_stack stack;
  fy_stack_init(&stack);
  return fy_stack_finish(&stack, push_transformed(&stack, how, shape, dims), out_shape);
}

static bool is_device_form(const ferry_shape *subtree, const int64_t *dims) {
  (void)dims;
  return subtree->is_device_form;
}

static ferry_error *make_device_form(const ferry_shape *leaf, const int64_t *dims,
                                     ferry_shape **out_leaf) {
  (void)dims;
  ferry_array_options options = {.minor_to_major = leaf->minor_to_major,
                                 .dynamic_axes = leaf->dynamic_axes,
                                 .element_bits = fy_device_element_bits(leaf)};
  return fy_leaf_create(leaf->type, leaf->rank, leaf->dims, &options, out_leaf);
}

ferry_error *ferry_shape_to_device(const ferry_shape *shape, ferry_shape **out_shape) {
  FY_REQUIRE(shape);
  FY_REQUIRE(out_shape);
  return apply(&(transform){is_device_form, make_device_form}, shape, NULL, out_shape);
}

static bool is_compact(const ferry_shape *subtree, const int64_t *dims) {
  (void)dims;
  return subtree->is_compact;
}

static ferry_error *make_compact(const ferry_shape *leaf, const int64_t *dims,
                                 ferry_shape **out_leaf) {
  (void)dims;
  ferry_array_options options = {.dynamic_axes = leaf->dynamic_axes};
  return fy_leaf_create(leaf->type, leaf->rank, leaf->dims, &options, out_leaf);
}

ferry_error *ferry_shape_to_compact(const ferry_shape *shape, ferry_shape **out_shape) {
  FY_REQUIRE(shape);
  FY_REQUIRE(out_shape);
  return apply(&(transform){is_compact, make_compact}, shape, NULL, out_shape);
}

// Does not look inside a tuple, which would visit each leaf once for every level above it.
static bool is_static_at(const ferry_shape *subtree, const int64_t *dims) {
  return subtree->dim_count == 0 ||
         (subtree->type != FERRY_TYPE_TUPLE && subtree->dynamic_axes == 0 &&
          memcmp(subtree->dims, dims, subtree->dim_count * sizeof *dims) == 0);
}

static ferry_error *make_static_at(const ferry_shape *leaf, const int64_t *dims,
                                   ferry_shape **out_leaf) {
  ferry_array_options options = {.minor_to_major = leaf->minor_to_major,
                                 .element_bits = leaf->element_bits,
                                 .memory_space = leaf->memory_space};
  return fy_leaf_create(leaf->type, leaf->rank, dims, &options, out_leaf);
}

ferry_error *fy_shape_with_dims(const ferry_shape *shape, const int64_t *dims,
                                ferry_shape **out_shape) {
  return apply(&(transform){is_static_at, make_static_at}, shape, dims, out_shape);
}
