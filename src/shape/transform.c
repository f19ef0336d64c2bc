// Shapes made from other shapes. A subtree that would not change is shared, not copied.
#include <string.h>

#include "shape/build.h"
#include "shape/stack.h"

typedef struct transform transform;

struct transform {
  bool (*keeps)(const transform *how, const ferry_shape *subtree);
  ferry_error *(*remake)(const transform *how, const ferry_shape *leaf, ferry_shape **out_leaf);
  const int64_t *dims; // New sizes for the whole tree, if the transform takes any.
  size_t first_dim;    // Where the current subtree's sizes start in `dims`.
};

static ferry_error *push_transformed(fy_shape_stack *stack, transform *how,
                                     const ferry_shape *shape) {
  ferry_shape *result;
  if (how->keeps(how, shape)) {
    result = ferry_shape_retain(shape);
  } else if (shape->type != FERRY_TYPE_TUPLE) {
    FY_TRY(how->remake(how, shape, &result));
  } else {
    for (size_t i = 0; i < shape->child_count; i++) {
      FY_TRY(push_transformed(stack, how, shape->children[i]));
    }
    return fy_stack_fold(stack, shape->child_count);
  }
  how->first_dim += shape->dim_count;
  return fy_stack_push(stack, result);
}

static ferry_error *apply(transform how, const ferry_shape *shape, ferry_shape **out_shape) {
  fy_shape_stack stack;
  fy_stack_init(&stack);
  return fy_stack_finish(&stack, push_transformed(&stack, &how, shape), out_shape);
}

static bool is_device_form(const transform *how, const ferry_shape *subtree) {
  (void)how;
  return subtree->is_device_form;
}

static ferry_error *make_device_form(const transform *how, const ferry_shape *leaf,
                                     ferry_shape **out_leaf) {
  (void)how;
  ferry_array_options options = {.minor_to_major = leaf->minor_to_major,
                                 .dynamic_axes = leaf->dynamic_axes,
                                 .element_bits = fy_device_element_bits(leaf)};
  return fy_leaf_create(leaf->type, leaf->rank, leaf->dims, &options, out_leaf);
}

ferry_error *ferry_shape_to_device(const ferry_shape *shape, ferry_shape **out_shape) {
  FY_REQUIRE(shape);
  FY_REQUIRE(out_shape);
  return apply((transform){.keeps = is_device_form, .remake = make_device_form}, shape, out_shape);
}

static bool is_compact(const transform *how, const ferry_shape *subtree) {
  (void)how;
  return subtree->is_compact;
}

static ferry_error *make_compact(const transform *how, const ferry_shape *leaf,
                                 ferry_shape **out_leaf) {
  (void)how;
  ferry_array_options options = {.dynamic_axes = leaf->dynamic_axes};
  return fy_leaf_create(leaf->type, leaf->rank, leaf->dims, &options, out_leaf);
}

ferry_error *ferry_shape_to_compact(const ferry_shape *shape, ferry_shape **out_shape) {
  FY_REQUIRE(shape);
  FY_REQUIRE(out_shape);
  return apply((transform){.keeps = is_compact, .remake = make_compact}, shape, out_shape);
}

// Does not look inside a tuple, which would visit each leaf once for every level above it.
static bool is_static_at(const transform *how, const ferry_shape *subtree) {
  return subtree->dim_count == 0 ||
         (subtree->type != FERRY_TYPE_TUPLE && subtree->dynamic_axes == 0 &&
          memcmp(subtree->dims, how->dims + how->first_dim, subtree->dim_count * sizeof(int64_t)) ==
              0);
}

static ferry_error *make_static_at(const transform *how, const ferry_shape *leaf,
                                   ferry_shape **out_leaf) {
  ferry_array_options options = {.minor_to_major = leaf->minor_to_major,
                                 .element_bits = leaf->element_bits,
                                 .memory_space = leaf->memory_space};
  return fy_leaf_create(leaf->type, leaf->rank, how->dims + how->first_dim, &options, out_leaf);
}

ferry_error *fy_shape_with_dims(const ferry_shape *shape, const int64_t *dims,
                                ferry_shape **out_shape) {
  return apply((transform){.keeps = is_static_at, .remake = make_static_at, .dims = dims}, shape,
               out_shape);
}
