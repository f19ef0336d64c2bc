#include "value/check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/sized.h"

enum {
  PREFETCHED_LEAVES = 16
};

static ferry_error *check_sizes_can_be_stored(const ferry_shape *leaf) {
  for (int32_t axis = 0; axis < leaf->rank; axis++) {
    if (leaf->dims[axis] > FERRY_MAX_DYNAMIC_BOUND) {
      return fy_error(FERRY_INVALID_ARGUMENT,
                      "%s is dynamic, so each of its sizes is stored in 32 bits, but dimension %d "
                      "is above the limit of %d",
                      fy_shape_brief(leaf).text, axis, FERRY_MAX_DYNAMIC_BOUND);
    }
  }
  return NULL;
}

ferry_error *fy_check_new_shape(const ferry_shape *shape) {
  const ferry_shape *const *leaves;
  FY_TRY(fy_shape_leaves(shape, &leaves));
  for (size_t i = 0; shape->has_odd_element_bits && i < shape->leaf_count; i++) {
    if (leaves[i]->has_odd_element_bits) {
      return fy_error(FERRY_UNIMPLEMENTED,
                      "%s has an element size E(n) other than the %d bits that %s takes on a "
                      "device",
                      fy_shape_brief(shape).text, leaves[i]->type_bits,
                      ferry_type_name(leaves[i]->type));
    }
  }
  for (size_t i = 0; shape->dynamic_leaf_count > 0 && i < shape->leaf_count; i++) {
    if (fy_leaf_is_dynamic(leaves[i])) {
      FY_TRY(check_sizes_can_be_stored(leaves[i]));
    }
  }
  return fy_offsets_compute(shape);
}

ferry_error *fy_check_regions(const ferry_shape *shape, const ferry_region *regions, size_t count) {
  if (count != shape->leaf_count || (regions == NULL && count > 0)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s has %zu leaves, but %zu device regions were given",
                    fy_shape_brief(shape).text, shape->leaf_count, regions ? count : 0);
  }
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0; i < count; i++) {
    const ferry_shape *leaf = leaves[i];
    bool holds_sizes = fy_leaf_is_dynamic(leaf) && regions[i].padded_sizes == NULL;
    size_t needed =
        holds_sizes ? leaf->data_bytes + fy_stored_size_bytes(leaf) : leaf->packed_bytes;
    if (regions[i].data == NULL && needed > 0) {
      return fy_error(FERRY_INVALID_ARGUMENT, "the device memory of leaf %zu, %s, is null", i,
                      fy_shape_brief(leaf).text);
    }
    if (regions[i].size_bytes < needed) {
      return fy_error(FERRY_INVALID_ARGUMENT,
                      "the device memory of leaf %zu, %s, has %zu bytes but needs %zu%s", i,
                      fy_shape_brief(leaf).text, regions[i].size_bytes, needed,
                      holds_sizes ? " with its stored sizes" : "");
    }
  }
  return NULL;
}

FY_PRINTF(2) static void append(fy_brief *brief, const char *format, ...) {
  size_t length = strlen(brief->text);
  size_t room = sizeof brief->text - length;
  va_list arguments;
  va_start(arguments, format);
  if ((size_t)vsnprintf(brief->text + length, room, format, arguments) >= room) {
    memcpy(brief->text + sizeof brief->text - sizeof "...", "...", sizeof "...");
  }
  va_end(arguments);
}

// The views in the syntax of a shape. They may be malformed.
static fy_brief describe_views(const ferry_view *views, size_t count) {
  fy_brief brief = {""};
  append(&brief, "%s", count == 1 ? "" : "(");
  for (size_t i = 0; i < fy_min(count, sizeof brief.text); i++) {
    const char *type = ferry_type_name((ferry_type)views[i].type);
    append(&brief, "%s%s[", i > 0 ? ", " : "", type ? type : "no-such-type");
    bool has_dims = views[i].dims != NULL && views[i].rank <= FERRY_MAX_RANK;
    for (int32_t axis = 0; has_dims && axis < views[i].rank; axis++) {
      append(&brief, "%s%" PRId64, axis > 0 ? "," : "", views[i].dims[axis]);
    }
    append(&brief, "]");
  }
  append(&brief, "%s", count == 1 ? "" : ")");
  return brief;
}

// Says how the view differs from the leaf, or gives null if it fits.
static const char *find_mismatch(const ferry_shape *leaf, const ferry_view *view, bool is_source) {
  if (view->type != (int32_t)leaf->type) {
    return "has another element type";
  }
  if (view->rank != leaf->rank) {
    return "has another rank";
  }
  if (view->rank > 0 && view->dims == NULL) {
    return "has null dims";
  }
  for (int32_t axis = 0; axis < leaf->rank; axis++) {
    int64_t size = view->dims[axis];
    if (size == leaf->dims[axis]) {
      continue;
    }
    if (size < 0) {
      return "has a negative dimension";
    }
    if (!fy_axis_is_dynamic(leaf, axis)) {
      return "has other dimensions";
    }
    if (is_source && size > leaf->dims[axis]) {
      return "is above its bound";
    }
  }
  return NULL;
}

// Says what is wrong with the view's data pointer or strides, or gives null.
static const char *find_bad_memory(const ferry_shape *leaf, const ferry_view *view,
                                   bool is_source) {
  if (leaf->packed_bytes == 0) {
    return NULL;
  }
  if (view->data != NULL && view->byte_strides == NULL) {
    return NULL;
  }
  for (int32_t axis = 0; axis < view->rank; axis++) {
    if (view->dims[axis] == 0) {
      return NULL;
    }
  }
  if (view->data == NULL) {
    return "has null data";
  }
  size_t span = 0;
  for (int32_t axis = 0; axis < view->rank; axis++) {
    int64_t stride = view->byte_strides[axis];
    size_t steps = (size_t)view->dims[axis] - 1;
    if (stride == 0 && steps > 0 && !is_source) {
      return "has a zero stride, so it cannot hold different elements";
    }
    size_t distance = stride < 0 ? 0 - (size_t)stride : (size_t)stride;
    span = fy_saturating_add(span, fy_saturating_multiply(distance, steps));
  }
  return span > INT64_MAX ? "has strides that overflow" : NULL;
}

// Each leaf is an allocation of its own, with its dims behind it, so a large tree is in no cache.
static void prefetch_leaf(const ferry_shape *leaf) {
  __builtin_prefetch(leaf);
  __builtin_prefetch(&leaf->packed_bytes);
  __builtin_prefetch(leaf + 1);
}

static ferry_error *check_views(const ferry_shape *shape, const ferry_view *views, size_t count,
                                bool is_source) {
  count = views ? count : 0;
  if (count != shape->leaf_count) {
    return fy_error(
        FERRY_INVALID_ARGUMENT, "the host's %s does not match %s: it has %zu leaves, not %zu",
        describe_views(views, count).text, fy_shape_brief(shape).text, count, shape->leaf_count);
  }
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0; i < count; i++) {
    if (i + PREFETCHED_LEAVES < count) {
      prefetch_leaf(leaves[i + PREFETCHED_LEAVES]);
    }
    const char *fault = find_mismatch(leaves[i], &views[i], is_source);
    if (fault != NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "the host's %s does not match %s: leaf %zu %s",
                      describe_views(views, count).text, fy_shape_brief(shape).text, i, fault);
    }
    fault = find_bad_memory(leaves[i], &views[i], is_source);
    if (fault != NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "the host's leaf %zu, %s, %s", i,
                      describe_views(&views[i], 1).text, fault);
    }
  }
  return NULL;
}

ferry_error *fy_check_source(const ferry_shape *shape, const ferry_view *views, size_t count) {
  return check_views(shape, views, count, true);
}

ferry_error *fy_check_destination(const ferry_shape *shape, const ferry_view *views, size_t count) {
  return check_views(shape, views, count, false);
}

ferry_error *fy_check_fit(const ferry_shape *shape, const ferry_view *views, const int64_t *live) {
  for (size_t i = 0; i < shape->leaf_count; live += views[i++].rank) {
    for (int32_t axis = 0; axis < views[i].rank; axis++) {
      if (live[axis] > views[i].dims[axis]) {
        ferry_view value = {.type = views[i].type, .rank = views[i].rank, .dims = live};
        return fy_error(FERRY_INVALID_ARGUMENT,
                        "leaf %zu holds %s, which does not fit in the host's %s", i,
                        describe_views(&value, 1).text, describe_views(&views[i], 1).text);
      }
    }
  }
  return NULL;
}

ferry_error *fy_allocator_read(const ferry_allocator *given, ferry_allocator *out_known) {
  FY_TRY(fy_sized_read("ferry_allocator", out_known, sizeof *out_known, given));
  if (given != NULL && (out_known->allocate == NULL || out_known->deallocate == NULL)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "ferry_allocator.%s is null",
                    out_known->allocate ? "deallocate" : "allocate");
  }
  return NULL;
}
