// Builds a tree from the bottom up: push subtrees in order, and fold the newest into a tuple.
#ifndef FY_SHAPE_STACK_H
#define FY_SHAPE_STACK_H

#include "shape/shape.h"

// Points into itself, so it must not be copied.
typedef struct fy_shape_stack {
  const ferry_shape **shapes;
  size_t count;
  size_t capacity;
  const ferry_shape *first_shapes[32]; // Most trees need no more.
} fy_shape_stack;

void fy_stack_init(fy_shape_stack *stack);

// Takes the reference, even if it fails.
FERRY_CHECKED ferry_error *fy_stack_push(fy_shape_stack *stack, ferry_shape *shape);

// Replaces the newest `count` shapes with a tuple of them.
FERRY_CHECKED ferry_error *fy_stack_fold(fy_shape_stack *stack, size_t count);

// Frees the stack and returns `error`. If `error` is null, the one shape left is the result.
FERRY_CHECKED ferry_error *fy_stack_finish(fy_shape_stack *stack, ferry_error *error,
                                           ferry_shape **out_shape);

#endif
