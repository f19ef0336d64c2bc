#include "feed/parts.h"

#include <stdlib.h>

#include "value/check.h"

static ferry_error *check(fy_parts *parts, const ferry_device *home, const ferry_shape *shape,
                          const ferry_infeed_part *part) {
  if (part->device == NULL || (part->leaves == NULL && part->leaf_count > 0)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "its device or its list of leaves is null");
  }
  if (part->device->manager != home->manager) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s belongs to another manager than %s",
                    part->device->label, home->label);
  }
  if (fy_parts_find(parts, part->device) != NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s has an earlier part", part->device->label);
  }
  for (size_t i = 0; i < part->leaf_count; i++) {
    if (part->leaves[i] >= shape->leaf_count) {
      return fy_error(FERRY_INVALID_ARGUMENT, "it has leaf %zu, but the shape has %zu leaves",
                      part->leaves[i], shape->leaf_count);
    }
  }
  return NULL;
}

static ferry_error *pick_leaves(const ferry_shape *shape, const ferry_infeed_part *given,
                                fy_part *part) {
  size_t count = given->leaf_count;
  part->leaves = (const fy_leaf **)calloc(count + 1, sizeof(const fy_leaf *));
  const ferry_shape **shapes = (const ferry_shape **)calloc(count + 1, sizeof(const ferry_shape *));
  ferry_error *error = part->leaves && shapes ? NULL : fy_out_of_memory();
  for (size_t i = 0; part->leaves && shapes && i < count; i++) {
    part->leaves[i] = &fy_offsets_of(shape)->leaves[given->leaves[i]];
    shapes[i] = part->leaves[i]->shape;
  }
  error = error ? error : ferry_shape_create_tuple(shapes, count, &part->shape);
  free((void *)shapes);
  return error ? error : fy_check_shape(part->shape);
}

static ferry_error *add(fy_parts *parts, const ferry_device *home, const ferry_shape *shape,
                        const ferry_infeed_part *given) {
  FY_TRY(check(parts, home, shape, given));
  fy_part *part = &parts->list[parts->count++];
  part->device = given->device;
  atomic_fetch_add(&part->device->references, 1);
  return pick_leaves(shape, given, part);
}

ferry_error *fy_parts_create(const ferry_device *home, const ferry_shape *shape,
                             const ferry_infeed_part *given, size_t count, fy_parts **out_parts) {
  if (given == NULL || shape == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "it is to have %zu parts, but `%s` is null", count,
                    given == NULL ? "parts" : "shape");
  }
  FY_TRY(fy_check_shape(shape));
  size_t bytes =
      fy_saturating_add(sizeof(fy_parts), fy_saturating_multiply(count, sizeof(fy_part)));
  fy_parts *parts = *out_parts = calloc(1, bytes);
  if (parts == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(fy_claims_init(&parts->claims, count, shape->total_packed_bytes));
  for (size_t i = 0; i < count; i++) {
    ferry_error *error = add(parts, home, shape, &given[i]);
    if (error != NULL) {
      return fy_error_wrap(error, "part %zu", i);
    }
  }
  return NULL;
}

void fy_parts_destroy(fy_parts *parts) {
  if (parts == NULL) {
    return;
  }
  for (fy_part *part = parts->list; part < parts->list + parts->count; part++) {
    fy_reservation_destroy(&part->on_device);
    ferry_shape_release(part->shape);
    free((void *)part->leaves);
    atomic_fetch_sub(&part->device->references, 1);
  }
  fy_claims_destroy(&parts->claims);
  free(parts);
}
