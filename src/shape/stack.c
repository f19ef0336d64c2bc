#include "shape/stack.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "shape/build.h"

void fy_stack_init(fy_shape_stack *stack) {
  stack->shapes = stack->first_shapes;
  stack->count = 0;
  stack->capacity = FY_COUNT_OF(stack->first_shapes);
}

static void free_shapes(fy_shape_stack *stack) {
  if (stack->shapes != stack->first_shapes) {
    free(stack->shapes);
  }
}

static bool grow(fy_shape_stack *stack) {
  const ferry_shape **shapes = malloc(2 * stack->capacity * sizeof *shapes);
  if (shapes == NULL) {
    return false;
  }
  memcpy(shapes, stack->shapes, stack->count * sizeof *shapes);
  free_shapes(stack);
  stack->shapes = shapes;
  stack->capacity *= 2;
  return true;
}

ferry_error *fy_stack_push(fy_shape_stack *stack, ferry_shape *shape) {
  if (stack->count == stack->capacity && !grow(stack)) {
    ferry_shape_release(shape);
    return fy_out_of_memory();
  }
  stack->shapes[stack->count++] = shape;
  return NULL;
}

ferry_error *fy_stack_fold(fy_shape_stack *stack, size_t count) {
  ferry_shape *tuple;
  FY_TRY(fy_tuple_create(stack->shapes + stack->count - count, count, &tuple));
  stack->count -= count;
  return fy_stack_push(stack, tuple);
}

ferry_error *fy_stack_finish(fy_shape_stack *stack, ferry_error *error, ferry_shape **out_shape) {
  if (error == NULL) {
    *out_shape = (ferry_shape *)stack->shapes[--stack->count];
  }
  while (stack->count > 0) {
    ferry_shape_release((ferry_shape *)stack->shapes[--stack->count]);
  }
  free_shapes(stack);
  return error;
}
