#include "xla/pjrt/signature.h"

#include <stdlib.h>

#include "base/numbers.h"

// These are field numbers in XLA's messages.
enum {
  MODULE_PROGRAM_SHAPE = 4,
  PROGRAM_PARAMETERS = 1,
  PROGRAM_RESULT = 2,
  SHAPE_TYPE = 2,
  SHAPE_DIMS = 3,
  SHAPE_CHILDREN = 4,
  SHAPE_LAYOUT = 5,
  SHAPE_DYNAMIC = 6,
  LAYOUT_MINOR_TO_MAJOR = 1,
  LAYOUT_TILES = 6,
  LAYOUT_ELEMENT_BITS = 7,
  LAYOUT_MEMORY_SPACE = 8,
};

static ferry_error *read_array(fy_proto shape, ferry_shape **out_shape) {
  int64_t dims[FERRY_MAX_RANK];
  int64_t order[FERRY_MAX_RANK];
  int64_t is_dynamic[FERRY_MAX_RANK] = {0};
  fy_proto layout = fy_proto_find(shape, SHAPE_LAYOUT);
  size_t rank = fy_proto_integers(shape, SHAPE_DIMS, dims, FERRY_MAX_RANK);
  if (rank > FERRY_MAX_RANK) {
    return fy_error(FERRY_INVALID_ARGUMENT, "an array has rank %zu, and the limit is %d", rank,
                    FERRY_MAX_RANK);
  }
  if (fy_proto_find(layout, LAYOUT_TILES).data != NULL) {
    return fy_error(FERRY_UNIMPLEMENTED, "an array has a tiled layout");
  }
  bool has_order = fy_proto_integers(layout, LAYOUT_MINOR_TO_MAJOR, order, rank) == rank;
  ferry_array_options options = {.struct_size = sizeof options,
                                 .minor_to_major = has_order ? order : NULL,
                                 .element_bits = fy_proto_integer(layout, LAYOUT_ELEMENT_BITS),
                                 .memory_space = fy_proto_integer(layout, LAYOUT_MEMORY_SPACE)};
  fy_proto_integers(shape, SHAPE_DYNAMIC, is_dynamic, rank);
  for (size_t axis = 0; axis < rank; axis++) {
    options.dynamic_axes |= (uint64_t)(is_dynamic[axis] != 0) << axis;
  }
  return ferry_shape_create_array((ferry_type)fy_proto_integer(shape, SHAPE_TYPE), (int32_t)rank,
                                  dims, &options, out_shape);
}

static bool is_tuple(fy_proto shape) {
  return fy_proto_integer(shape, SHAPE_TYPE) == FERRY_TYPE_TUPLE;
}

// Makes a tuple of the shapes in a message's repeated field.
static ferry_error *read_list(fy_proto message, uint64_t number, ferry_shape **out_tuple) {
  size_t count = 0;
  for (fy_proto rest = message, child; fy_proto_next(&rest, number, &child); count++) {
    if (is_tuple(child)) {
      return fy_error(FERRY_UNIMPLEMENTED, "PJRT passes no tuple as a value; flatten it");
    }
  }
  ferry_shape **children = calloc(fy_max(count, 1), sizeof *children);
  if (children == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = NULL;
  fy_proto child;
  for (size_t i = 0; error == NULL && fy_proto_next(&message, number, &child); i++) {
    error = read_array(child, &children[i]);
  }
  if (error == NULL) {
    error = ferry_shape_create_tuple((const ferry_shape *const *)children, count, out_tuple);
  }
  for (size_t i = 0; i < count; i++) {
    ferry_shape_release(children[i]);
  }
  free(children);
  return error;
}

// XLA may gather a program's parameters or its results in one tuple, which PJRT takes apart.
static ferry_error *read_values(fy_proto program, uint64_t number, ferry_shape **out_tuple) {
  fy_proto rest = program;
  fy_proto first;
  fy_proto second;
  if (fy_proto_next(&rest, number, &first) && is_tuple(first) &&
      !fy_proto_next(&rest, number, &second)) {
    return read_list(first, SHAPE_CHILDREN, out_tuple);
  }
  return read_list(program, number, out_tuple);
}

ferry_error *fy_program_signature_read(fy_program_signature *signature, fy_proto module) {
  fy_proto shape = fy_proto_find(module, MODULE_PROGRAM_SHAPE);
  if (shape.bytes == 0 || !fy_proto_is_whole(shape)) {
    return fy_error(FERRY_INTERNAL, "the plugin's HLO does not hold them");
  }
  FY_TRY(read_values(shape, PROGRAM_PARAMETERS, &signature->parameters));
  return read_values(shape, PROGRAM_RESULT, &signature->results);
}
