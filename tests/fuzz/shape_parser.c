// Any bytes are either refused with a readable message, or give a shape that survives printing and
// every transform.
#include <string.h>

#include "fuzz.h"
#include "shape/shape.h"

typedef ferry_error *transform_fn(const ferry_shape *shape, ferry_shape **out_shape);

static void check_refusal(const ferry_error *error) {
  fuzz_check(ferry_error_code(error) == FERRY_INVALID_ARGUMENT);
  const char *message = ferry_error_message(error);
  fuzz_check(strstr(message, " at position ") != NULL && strlen(message) < 1024);
  for (; *message != '\0'; message++) {
    fuzz_check(*message >= ' ' && *message <= '~');
  }
}

static void check_round_trip(const ferry_shape *shape) {
  size_t length = ferry_shape_print(shape, NULL, 0);
  char *text = malloc(length + 1);
  fuzz_check(text != NULL && ferry_shape_print(shape, text, length + 1) == length);
  fuzz_check(strlen(text) == length);

  fy_brief brief = fy_shape_brief(shape);
  fuzz_check(strncmp(brief.text, text, sizeof brief.text - sizeof "...") == 0);

  ferry_shape *reparsed;
  fuzz_check(ferry_shape_parse(text, length, &reparsed) == NULL);
  fuzz_check(ferry_shape_equal(shape, reparsed) && fy_shape_same_elements(shape, reparsed));
  ferry_shape_release(reparsed);
  free(text);
}

static void check_totals(const ferry_shape *shape) {
  int64_t device_bytes = 0;
  size_t packed_bytes = 0;
  size_t dim_count = 0;
  for (size_t i = 0; i < shape->leaf_count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    int64_t leaf_bytes = ferry_shape_device_bytes(leaf, 8);
    fuzz_check(leaf_bytes >= 0 && !__builtin_add_overflow(device_bytes, leaf_bytes, &device_bytes));
    fuzz_check(leaf->has_odd_element_bits || leaf->packed_bytes <= leaf->data_bytes);
    packed_bytes += leaf->packed_bytes;
    dim_count += (size_t)leaf->rank;
  }
  fuzz_check(packed_bytes == shape->total_packed_bytes && dim_count == shape->dim_count);
}

static ferry_error *make_static_at_bounds(const ferry_shape *shape, ferry_shape **out_shape) {
  int64_t *dims = calloc(shape->dim_count + 1, sizeof *dims);
  fuzz_check(dims != NULL);
  int64_t *next = dims;
  for (size_t i = 0; i < shape->leaf_count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(shape, i);
    next = mempcpy(next, leaf->dims, leaf->dim_count * sizeof *dims);
  }
  ferry_error *error = fy_shape_with_dims(shape, dims, out_shape);
  free(dims);
  return error;
}

// A transform cannot be refused, keeps the nesting and the amount of data, and is idempotent.
static ferry_shape *check_transform(transform_fn *transform, const ferry_shape *shape) {
  ferry_shape *once;
  ferry_shape *twice;
  fuzz_check(transform(shape, &once) == NULL && transform(once, &twice) == NULL);
  fuzz_check(ferry_shape_equal(once, twice));
  fuzz_check(once->leaf_count == shape->leaf_count && once->tuple_count == shape->tuple_count);
  fuzz_check(once->total_packed_bytes == shape->total_packed_bytes);
  check_round_trip(once);
  check_totals(once);
  ferry_shape_release(twice);
  return once;
}

static void check_transforms(const ferry_shape *shape) {
  ferry_shape *on_device = check_transform(ferry_shape_to_device, shape);
  fuzz_check(fy_shape_same_elements(shape, on_device) && !on_device->has_odd_element_bits);

  ferry_shape *compact = check_transform(ferry_shape_to_compact, shape);
  ferry_shape *compact_on_device = check_transform(ferry_shape_to_compact, on_device);
  fuzz_check(ferry_shape_equal(compact, compact_on_device));

  ferry_shape *at_bounds = check_transform(make_static_at_bounds, shape);
  fuzz_check(at_bounds->dynamic_leaf_count == 0);
  fuzz_check(ferry_shape_equal(shape, at_bounds) == (shape->dynamic_leaf_count == 0));

  ferry_shape_release(at_bounds);
  ferry_shape_release(compact_on_device);
  ferry_shape_release(compact);
  ferry_shape_release(on_device);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ferry_shape *shape = NULL;
  ferry_error *error = ferry_shape_parse((const char *)data, size, &shape);
  if (error != NULL) {
    fuzz_check(shape == NULL);
    check_refusal(error);
    ferry_error_destroy(error);
    return 0;
  }
  check_round_trip(shape);
  check_totals(shape);
  check_transforms(shape);
  ferry_shape_release(shape);
  return 0;
}
