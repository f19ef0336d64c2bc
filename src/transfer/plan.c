#include "transfer/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "manager/registration.h"

// Below this, staging a leaf is quicker than asking the driver whether it is pinned.
enum {
  MIN_DIRECT_BYTES = 16 << 10
};

static size_t pointer_bytes(const fy_tree *tree) {
  return (size_t)ferry_platform_pointer_bytes(tree->device->driver->platform);
}

fy_plan *fy_plan_create(const fy_tree *tree) {
  const ferry_shape *shape = tree->value.shape;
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
  fy_plan_clear(plan);
  return plan;
}

void fy_plan_clear(fy_plan *plan) {
  size_t capacity = (size_t)((fy_segment *)(void *)plan->copies - plan->segments);
  plan->numbers = (int64_t *)(plan->copies + capacity);
  plan->count = 0;
  plan->direct_bytes = 0;
  plan->host_bytes = 0;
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
  if (segment.kind == FY_SEGMENT_PINNED) {
    plan->direct_bytes += segment.bytes;
  } else if (segment.kind == FY_SEGMENT_CONVERTED) {
    plan->host_bytes += fy_host_bytes_for(segment.spec.element_bits, segment.bytes);
  } else if (segment.kind == FY_SEGMENT_BYTES) {
    plan->host_bytes += segment.bytes;
  }
  plan->segments[plan->count++] = segment;
}

static bool converts(const fy_layout_spec *spec) {
  fy_layout layout;
  fy_layout_init(&layout, spec);
  return !layout.is_memcpy;
}

// Returns the image's size.
static size_t add_image(fy_plan *plan, const fy_tree *tree, const fy_leaf *place,
                        const ferry_view *view, const int64_t *live, bool is_lent) {
  const ferry_shape *leaf = place->shape;
  ferry_device *device = tree->device;
  bool padded = fy_value_is_padded(&tree->value, place);
  bool is_plain = fy_value_is_plain_copy(&tree->value, view);
  fy_segment segment = {
      .kind = FY_SEGMENT_BYTES,
      .device = fy_value_image(&tree->value, place),
      .host = view->data,
      .bytes = is_plain ? place->bytes : fy_leaf_image_bytes(leaf, live, padded),
  };
  if (!is_plain && segment.bytes > 0 && !fy_leaf_is_verbatim(leaf, padded, view->byte_strides)) {
    segment.spec = fy_leaf_spec(leaf, fy_numbers_copy(&plan->numbers, live, leaf->rank), padded,
                                fy_numbers_copy(&plan->numbers, view->byte_strides, leaf->rank),
                                device->manager->msb_first);
    segment.kind = converts(&segment.spec) ? FY_SEGMENT_CONVERTED : FY_SEGMENT_BYTES;
  }
  if (segment.kind == FY_SEGMENT_BYTES && is_lent && segment.bytes >= MIN_DIRECT_BYTES &&
      fy_copies_directly(device, segment.host, segment.bytes)) {
    segment.kind = FY_SEGMENT_PINNED;
  }
  add(plan, segment, tree->is_one_allocation);
  return segment.bytes;
}

static char *host_sizes(const fy_plan *plan, const fy_leaf *leaf) {
  return plan->sizes + leaf->first_dim * sizeof(int32_t);
}

// `live` is null for a read.
static void add_leaf_sizes(fy_plan *plan, const fy_tree *tree, const fy_leaf *leaf,
                           const int64_t *live, bool may_join) {
  if (leaf->sizes_bytes == 0) {
    return;
  }
  fy_segment segment = {
      .kind = FY_SEGMENT_BYTES,
      .device = fy_value_sizes(&tree->value, leaf),
      .host = host_sizes(plan, leaf),
      .bytes = leaf->sizes_bytes,
  };
  if (live != NULL) {
    fy_leaf_encode_sizes(leaf->shape, live, segment.host);
  }
  add(plan, segment, may_join);
}

void fy_plan_add_upload(fy_plan *plan, const fy_tree *tree, const ferry_view *views, bool is_lent) {
  const fy_value *value = &tree->value;
  FY_FOR_EACH_LEAF (leaf, value->shape) {
    const ferry_view *view = &views[leaf->index];
    size_t bytes = add_image(plan, tree, leaf, view, view->dims, is_lent);
    size_t tail_bytes = fy_value_tail_bytes(value, leaf, bytes);
    if (tail_bytes > 0) {
      char *tail = fy_value_image(value, leaf) + bytes;
      add(plan, (fy_segment){.kind = FY_SEGMENT_ZEROS, .device = tail, .bytes = tail_bytes}, false);
    }
    bool follows_own_image = bytes > 0 && !fy_value_is_padded(value, leaf);
    add_leaf_sizes(plan, tree, leaf, view->dims, tree->is_one_allocation || follows_own_image);
  }
}

void fy_plan_add_download(fy_plan *plan, const fy_tree *tree, const ferry_view *views,
                          const int64_t *live) {
  FY_FOR_EACH_LEAF (leaf, tree->value.shape) {
    // With no dynamic leaf, a checked view has its leaf's own sizes.
    const ferry_view *view = &views[leaf->index];
    add_image(plan, tree, leaf, view, live ? live + leaf->first_dim : view->dims, true);
  }
}

void fy_plan_add_sizes(fy_plan *plan, const fy_tree *tree, const int64_t *live) {
  // Between one leaf's sizes and the next lie elements, which may be read but not written.
  bool may_join = tree->is_one_allocation && live == NULL;
  FY_FOR_EACH_LEAF (leaf, tree->value.shape) {
    add_leaf_sizes(plan, tree, leaf, live ? live + leaf->first_dim : NULL, may_join);
  }
}

ferry_error *fy_plan_decode_sizes(const fy_plan *plan, const fy_tree *tree, int64_t *out_live) {
  FY_FOR_EACH_LEAF (leaf, tree->value.shape) {
    FY_TRY(fy_leaf_decode_sizes(leaf->shape, leaf->index, host_sizes(plan, leaf),
                                out_live + leaf->first_dim));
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
    ferry_error_destroy(fy_for_each_tuple(tree->value.shape, add_table, &planner));
  }
}

void fy_segment_encode(fy_batch *batch, const fy_segment *segment, size_t offset, size_t bytes,
                       void *image) {
  if (segment->kind == FY_SEGMENT_ZEROS) {
    memset(image, 0, bytes);
  } else if (segment->kind == FY_SEGMENT_CONVERTED) {
    fy_batch_gather(batch, &segment->spec, segment->host, offset, bytes, image);
  } else {
    fy_batch_copy(batch, image, segment->host + offset, bytes);
  }
}

void fy_segment_decode(fy_batch *batch, const fy_segment *segment, size_t offset, size_t bytes,
                       const void *image) {
  if (segment->kind == FY_SEGMENT_CONVERTED) {
    fy_batch_scatter(batch, &segment->spec, segment->host, offset, bytes, image);
  } else {
    fy_batch_copy(batch, segment->host + offset, image, bytes);
  }
}
