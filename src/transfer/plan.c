#include "transfer/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

// Below this, staging a leaf is quicker than asking the driver whether it is pinned.
enum {
  MIN_DIRECT_BYTES = 16 << 10
};

static size_t pointer_bytes(const fy_tree *tree) {
  return (size_t)ferry_platform_pointer_bytes(tree->device->driver->platform);
}

fy_plan *fy_plan_create(const fy_tree *tree) {
  const ferry_shape *shape = tree->shape;
  size_t table_count = tree->tables ? shape->tuple_count : 0;
  size_t capacity = shape->leaf_count + 2 * shape->dynamic_leaf_count + table_count;
  size_t sizes_bytes = shape->dynamic_leaf_count > 0 ? shape->dim_count * sizeof(int32_t) : 0;
  size_t entries_bytes = tree->tables ? fy_table_entry_count(shape) * pointer_bytes(tree) : 0;
  fy_plan *plan = malloc(sizeof *plan + capacity * (sizeof(fy_segment) + sizeof(fy_copy)) +
                         2 * shape->dim_count * sizeof(int64_t) + sizes_bytes + entries_bytes);
  if (plan == NULL) {
    return NULL;
  }
  plan->segments = (fy_segment *)(plan + 1);
  plan->copies = (fy_copy *)(plan->segments + capacity);
  plan->numbers = (int64_t *)(plan->copies + capacity);
  plan->sizes = (char *)(plan->numbers + 2 * shape->dim_count);
  plan->entries = plan->sizes + sizes_bytes;
  plan->count = 0;
  return plan;
}

void fy_plan_clear(fy_plan *plan) {
  size_t capacity = (size_t)((fy_segment *)(void *)plan->copies - plan->segments);
  plan->numbers = (int64_t *)(plan->copies + capacity);
  plan->count = 0;
}

// `may_join` says that the previous segment is in the same allocation, and that the bytes between
// the two may be copied as well.
static void add(fy_plan *plan, fy_segment segment, bool may_join) {
  if (segment.bytes == 0) {
    return;
  }
  if (may_join && plan->count > 0) {
    const fy_segment *previous = &plan->segments[plan->count - 1];
    uintptr_t gap = (uintptr_t)segment.device - (uintptr_t)previous->device - previous->bytes;
    segment.joins_previous =
        gap < FY_MAX_JOIN_GAP && fy_segment_is_staged(previous) && fy_segment_is_staged(&segment);
  }
  plan->segments[plan->count++] = segment;
}

static bool converts(const fy_layout_spec *spec) {
  fy_layout layout;
  fy_layout_init(&layout, spec);
  return !layout.is_memcpy;
}

static bool is_padded(const ferry_shape *leaf, const ferry_region *region, unsigned flags) {
  return fy_region_is_padded(leaf, region) && !(flags & FY_PLAN_COMPACTED);
}

// Returns the image's size.
static size_t add_image(fy_plan *plan, const fy_tree *tree, size_t index, const ferry_view *view,
                        const int64_t *live, unsigned flags) {
  const ferry_shape *leaf = fy_leaves_of(tree->shape)[index];
  const ferry_region *region = &tree->leaves[index];
  ferry_device *device = tree->device;
  bool padded = is_padded(leaf, region, flags);
  fy_segment segment = {
      .kind = FY_SEGMENT_BYTES,
      .device = region->data,
      .host = view->data,
      .bytes = fy_leaf_image_bytes(leaf, live, padded),
  };
  if (segment.bytes > 0 && !fy_leaf_is_verbatim(leaf, padded, view->byte_strides)) {
    segment.spec = fy_leaf_spec(leaf, fy_numbers_copy(&plan->numbers, live, leaf->rank), padded,
                                fy_numbers_copy(&plan->numbers, view->byte_strides, leaf->rank),
                                device->manager->msb_first);
    segment.kind = converts(&segment.spec) ? FY_SEGMENT_CONVERTED : FY_SEGMENT_BYTES;
  }
  if (segment.kind == FY_SEGMENT_BYTES && (flags & FY_PLAN_LENT) &&
      segment.bytes >= MIN_DIRECT_BYTES &&
      device->driver->is_pinned(device->context, segment.host, segment.bytes)) {
    segment.kind = FY_SEGMENT_PINNED;
  }
  add(plan, segment, tree->is_one_allocation);
  return segment.bytes;
}

// Returns the next free place for sizes.
static char *add_leaf_sizes(fy_plan *plan, const fy_tree *tree, size_t index, const int64_t *live,
                            char *host, bool may_join) {
  const ferry_shape *leaf = fy_leaves_of(tree->shape)[index];
  if (!fy_leaf_is_dynamic(leaf)) {
    return host;
  }
  if (live != NULL) {
    fy_leaf_encode_sizes(leaf, live, host);
  }
  fy_segment segment = {
      .kind = FY_SEGMENT_BYTES,
      .device = fy_region_sizes(leaf, &tree->leaves[index]),
      .host = host,
      .bytes = fy_stored_size_bytes(leaf),
  };
  add(plan, segment, may_join);
  return host + segment.bytes;
}

void fy_plan_add_upload(fy_plan *plan, const fy_tree *tree, const ferry_view *views,
                        unsigned flags) {
  const ferry_shape *const *leaves = fy_leaves_of(tree->shape);
  char *sizes = plan->sizes;
  for (size_t i = 0; i < tree->shape->leaf_count; i++) {
    const ferry_region *region = &tree->leaves[i];
    bool padded = is_padded(leaves[i], region, flags);
    size_t bytes = add_image(plan, tree, i, &views[i], views[i].dims, flags);
    if (padded && bytes < leaves[i]->packed_bytes && !(flags & FY_PLAN_NO_PADDING_TAIL)) {
      fy_segment tail = {
          .kind = FY_SEGMENT_ZEROS,
          .device = (char *)region->data + bytes,
          .bytes = leaves[i]->packed_bytes - bytes,
      };
      add(plan, tail, false);
    }
    bool follows_own_image = region->padded_sizes == NULL && bytes > 0;
    sizes = add_leaf_sizes(plan, tree, i, views[i].dims, sizes,
                           tree->is_one_allocation || follows_own_image);
  }
}

void fy_plan_add_download(fy_plan *plan, const fy_tree *tree, const ferry_view *views,
                          const int64_t *live, unsigned flags) {
  for (size_t i = 0; i < tree->shape->leaf_count; live += views[i++].rank) {
    add_image(plan, tree, i, &views[i], live, flags);
  }
}

void fy_plan_add_sizes(fy_plan *plan, const fy_tree *tree, const int64_t *live) {
  const ferry_shape *const *leaves = fy_leaves_of(tree->shape);
  // Between one leaf's sizes and the next lie elements, which may be read but not written.
  bool may_join = tree->is_one_allocation && live == NULL;
  char *sizes = plan->sizes;
  for (size_t i = 0; i < tree->shape->leaf_count; i++) {
    sizes = add_leaf_sizes(plan, tree, i, live, sizes, may_join);
    live = live ? live + leaves[i]->rank : NULL;
  }
}

ferry_error *fy_plan_decode_sizes(const fy_plan *plan, const fy_tree *tree, int64_t *out_live) {
  const ferry_shape *const *leaves = fy_leaves_of(tree->shape);
  const char *sizes = plan->sizes;
  for (size_t i = 0; i < tree->shape->leaf_count; i++) {
    FY_TRY(fy_leaf_decode_sizes(leaves[i], i, sizes, out_live));
    sizes += fy_stored_size_bytes(leaves[i]);
    out_live += leaves[i]->rank;
  }
  return NULL;
}

typedef struct table_planner {
  fy_plan *plan;
  const fy_tree *tree;
  char *entries;
} table_planner;

static ferry_error *add_table(void *context, size_t index, const ferry_shape *tuple) {
  table_planner *planner = context;
  fy_segment segment = {
      .kind = FY_SEGMENT_BYTES,
      .device = planner->tree->tables[index].data,
      .host = planner->entries,
      .bytes = tuple->child_count * pointer_bytes(planner->tree),
  };
  add(planner->plan, segment, planner->tree->is_one_allocation);
  planner->entries += segment.bytes;
  return NULL;
}

void fy_plan_add_tables(fy_plan *plan, const fy_tree *tree) {
  if (tree->tables != NULL) {
    fy_tables_render(tree, pointer_bytes(tree), plan->entries);
    table_planner planner = {.plan = plan, .tree = tree, .entries = plan->entries};
    ferry_error_destroy(fy_for_each_tuple(tree->shape, add_table, &planner));
  }
}

void fy_segment_encode(const fy_segment *segment, size_t offset, size_t bytes, void *image) {
  if (segment->kind == FY_SEGMENT_ZEROS) {
    memset(image, 0, bytes);
  } else if (segment->kind == FY_SEGMENT_CONVERTED) {
    fy_layout layout;
    fy_layout_init(&layout, &segment->spec);
    fy_layout_gather(&layout, segment->host, offset, bytes, image);
  } else {
    fy_copy_bytes(image, segment->host + offset, bytes);
  }
}

void fy_segment_decode(const fy_segment *segment, size_t offset, size_t bytes, const void *image) {
  if (segment->kind == FY_SEGMENT_CONVERTED) {
    fy_layout layout;
    fy_layout_init(&layout, &segment->spec);
    fy_layout_scatter(&layout, segment->host, offset, bytes, image);
  } else {
    fy_copy_bytes(segment->host + offset, image, bytes);
  }
}
