#include "xla/pjrt/arguments.h"

#include <stdlib.h>

#include "base/numbers.h"

// The cursor points to the next parameter to fill, counting through the devices in turn.
typedef struct parameter_cursor {
  ferry_pjrt_client *client;
  const ferry_shape *parameters;
  const size_t *lanes;
  fy_array **arrays;
  size_t per_device;
  size_t filled;
} parameter_cursor;

static size_t current_lane(const parameter_cursor *at) {
  return at->lanes[at->filled / at->per_device];
}

static const ferry_shape *parameter_ahead(const parameter_cursor *at, size_t offset) {
  return ferry_shape_child(at->parameters, at->filled % at->per_device + offset);
}

static size_t leaf_count_of(const ferry_pjrt_argument *argument) {
  return argument->buffer ? ferry_shape_leaf_count(ferry_buffer_shape(argument->buffer))
                          : argument->leaf_count;
}

static ferry_error *check_leaf(const parameter_cursor *at, const ferry_shape *given) {
  const ferry_shape *wanted = parameter_ahead(at, 0);
  if (ferry_shape_equal(given, wanted)) {
    return NULL;
  }
  char given_text[256];
  char wanted_text[256];
  ferry_shape_print(given, given_text, sizeof given_text);
  ferry_shape_print(wanted, wanted_text, sizeof wanted_text);
  return fy_error(FERRY_INVALID_ARGUMENT, "parameter %zu is %s, and was given %s",
                  at->filled % at->per_device, wanted_text, given_text);
}

static ferry_error *fill_from_buffer(parameter_cursor *at, ferry_buffer *buffer) {
  size_t lane = current_lane(at);
  if (ferry_buffer_device(buffer) != at->client->devices[lane].ours) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the buffer is not on the client's device %zu, where it is needed", lane);
  }
  const ferry_shape *shape = ferry_buffer_shape(buffer);
  for (size_t leaf = 0; leaf < ferry_shape_leaf_count(shape); leaf++) {
    FY_TRY(check_leaf(at, ferry_shape_leaf(shape, leaf)));
    FY_TRY(fy_array_for_leaf(at->client, lane, buffer, leaf, &at->arrays[at->filled]));
    at->filled++;
  }
  return NULL;
}

static ferry_error *allocate_parameters(const parameter_cursor *at, size_t count,
                                        ferry_buffer **out_buffer) {
  const ferry_shape **children = calloc(count, sizeof *children);
  if (children == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) {
    children[i] = parameter_ahead(at, i);
  }
  ferry_shape *tuple = NULL;
  ferry_error *error = ferry_shape_create_tuple(children, count, &tuple);
  free(children);
  if (error == NULL) {
    error =
        ferry_buffer_allocate(at->client->devices[current_lane(at)].ours, tuple, NULL, out_buffer);
  }
  ferry_shape_release(tuple);
  return error;
}

static ferry_error *fill_from_host(parameter_cursor *at, const ferry_view *leaves, size_t count) {
  ferry_buffer *buffer = NULL;
  FY_TRY(allocate_parameters(at, count, &buffer));
  ferry_error *error = ferry_buffer_upload(buffer, NULL, leaves, count);
  if (error == NULL) {
    error = fill_from_buffer(at, buffer);
  }
  ferry_buffer_release(buffer);
  return error;
}

static ferry_error *fill(parameter_cursor *at, const ferry_pjrt_argument *argument) {
  size_t count = leaf_count_of(argument);
  if (count == 0) {
    return NULL;
  }
  if (count > at->per_device - at->filled % at->per_device) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "its %zu leaves would go to more than one replica or partition", count);
  }
  return argument->buffer ? fill_from_buffer(at, argument->buffer)
                          : fill_from_host(at, argument->leaves, count);
}

ferry_error *fy_arguments_gather(const ferry_pjrt_executable *executable, const size_t *lanes,
                                 const ferry_pjrt_argument *arguments, size_t count,
                                 fy_array **arrays) {
  parameter_cursor at = {.client = executable->client,
                         .parameters = executable->signature.parameters,
                         .lanes = lanes,
                         .arrays = arrays,
                         .per_device = ferry_shape_child_count(executable->signature.parameters)};
  size_t given = 0;
  for (size_t i = 0; i < count; i++) {
    given = fy_saturating_add(given, leaf_count_of(&arguments[i]));
  }
  if (given != at.per_device * executable->device_count) {
    return fy_error(
        FERRY_INVALID_ARGUMENT,
        "the arguments have %zu leaves, and the program takes %zu on each of %zu devices", given,
        at.per_device, executable->device_count);
  }
  for (size_t i = 0; given > 0 && i < count; i++) {
    ferry_error *error = fill(&at, &arguments[i]);
    if (error != NULL) {
      return fy_error_wrap(error, "argument %zu", i);
    }
  }
  return NULL;
}
