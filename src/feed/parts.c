#include "feed/parts.h"

#include <stdlib.h>

#include "value/check.h"

static ferry_error *check(const fy_feed *feed, const ferry_infeed_part *part) {
  if (part->device == NULL || (part->leaves == NULL && part->leaf_count > 0)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "its device or its list of leaves is null");
  }
  if (part->device->manager != feed->device->manager) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s belongs to another manager than %s",
                    part->device->label, feed->device->label);
  }
  if (fy_parts_find(feed->parts, part->device) != NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s has an earlier part", part->device->label);
  }
  for (size_t i = 0; i < part->leaf_count; i++) {
    if (part->leaves[i] >= feed->shape->leaf_count) {
      return fy_error(FERRY_INVALID_ARGUMENT, "it has leaf %zu, but the shape has %zu leaves",
                      part->leaves[i], feed->shape->leaf_count);
    }
  }
  return NULL;
}

static ferry_error *pick_leaves(const fy_feed *feed, const ferry_infeed_part *given,
                                fy_part *part) {
  size_t count = given->leaf_count;
  part->leaves = (const fy_leaf **)calloc(count + 1, sizeof(const fy_leaf *));
  const ferry_shape **shapes = (const ferry_shape **)calloc(count + 1, sizeof(const ferry_shape *));
  ferry_error *error = part->leaves && shapes ? NULL : fy_out_of_memory();
  for (size_t i = 0; part->leaves && shapes && i < count; i++) {
    part->leaves[i] = &fy_offsets_of(feed->shape)->leaves[given->leaves[i]];
    shapes[i] = part->leaves[i]->shape;
  }
  error = error ? error : ferry_shape_create_tuple(shapes, count, &part->shape);
  free((void *)shapes);
  return error ? error : fy_check_shape(part->shape);
}

static ferry_error *add(fy_feed *feed, const ferry_infeed_part *given) {
  FY_TRY(check(feed, given));
  fy_part *part = &feed->parts->list[feed->parts->count++];
  part->device = given->device;
  atomic_fetch_add(&part->device->references, 1);
  FY_TRY(pick_leaves(feed, given, part));
  return fy_feed_prepare_device(feed, part->device, &part->on_device);
}

ferry_error *fy_parts_create(fy_feed *feed, const ferry_infeed_part *parts, size_t count) {
  if (parts == NULL || feed->shape == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "it is to have %zu parts, but `%s` is null", count,
                    parts == NULL ? "parts" : "shape");
  }
  FY_TRY(fy_check_shape(feed->shape));
  feed->parts = calloc(
      1, fy_saturating_add(sizeof(fy_parts), fy_saturating_multiply(count, sizeof(fy_part))));
  if (feed->parts == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(fy_claims_init(&feed->parts->claims, count, feed->shape->total_packed_bytes));
  for (size_t i = 0; i < count; i++) {
    ferry_error *error = add(feed, &parts[i]);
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
