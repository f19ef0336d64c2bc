#include "transfer/tree.h"

#include <string.h>

static ferry_error *visit_tuples(const ferry_shape *shape, size_t index,
                                 ferry_error *(*visit)(void *, size_t, const ferry_shape *),
                                 void *context) {
  if (shape->type != FERRY_TYPE_TUPLE) {
    return NULL;
  }
  FY_TRY(visit(context, index++, shape));
  for (size_t i = 0; i < shape->child_count; index += shape->children[i++]->tuple_count) {
    FY_TRY(visit_tuples(shape->children[i], index, visit, context));
  }
  return NULL;
}

ferry_error *fy_for_each_tuple(const ferry_shape *shape,
                               ferry_error *(*visit)(void *context, size_t index,
                                                     const ferry_shape *tuple),
                               void *context) {
  return visit_tuples(shape, 0, visit, context);
}

typedef struct renderer {
  const ferry_region *next_leaf;
  const ferry_region *next_table;
  size_t pointer_bytes;
  char *next_entry;
} renderer;

// Returns the node's own address.
static uint64_t render_node(renderer *self, const ferry_shape *node) {
  if (node->type != FERRY_TYPE_TUPLE) {
    return (uintptr_t)self->next_leaf++->data;
  }
  const ferry_region *table = self->next_table++;
  char *entries = self->next_entry;
  self->next_entry += node->child_count * self->pointer_bytes;
  for (size_t i = 0; i < node->child_count; i++) {
    uint64_t address = render_node(self, node->children[i]);
    memcpy(entries + i * self->pointer_bytes, &address, self->pointer_bytes);
  }
  return (uintptr_t)table->data;
}

void fy_tables_render(const fy_tree *tree, size_t pointer_bytes, void *entries) {
  renderer self = {
      .next_leaf = tree->leaves,
      .next_table = tree->tables,
      .pointer_bytes = pointer_bytes,
      .next_entry = entries,
  };
  render_node(&self, tree->shape);
}

void fy_tree_store(const fy_tree *tree, const ferry_view *views) {
  const ferry_shape *const *leaves = fy_leaves_of(tree->shape);
  bool msb_first = tree->device->manager->msb_first;
  for (size_t i = 0; i < tree->shape->leaf_count; i++) {
    const ferry_shape *leaf = leaves[i];
    const ferry_region *region = &tree->leaves[i];
    bool padded = fy_region_is_padded(leaf, region);
    size_t bytes = fy_leaf_encode(leaf, &views[i], padded, msb_first, region->data);
    if (padded && bytes < leaf->packed_bytes) {
      memset((char *)region->data + bytes, 0, leaf->packed_bytes - bytes);
    }
    if (fy_leaf_is_dynamic(leaf)) {
      fy_leaf_encode_sizes(leaf, views[i].dims, fy_region_sizes(leaf, region));
    }
  }
}

ferry_error *fy_tree_load_sizes(const fy_tree *tree, int64_t *out_live) {
  const ferry_shape *const *leaves = fy_leaves_of(tree->shape);
  for (size_t i = 0; i < tree->shape->leaf_count; out_live += leaves[i++]->rank) {
    bool is_dynamic = fy_leaf_is_dynamic(leaves[i]);
    const void *stored = is_dynamic ? fy_region_sizes(leaves[i], &tree->leaves[i]) : NULL;
    FY_TRY(fy_leaf_decode_sizes(leaves[i], i, stored, out_live));
  }
  return NULL;
}

void fy_tree_load(const fy_tree *tree, const int64_t *live, const ferry_view *views) {
  const ferry_shape *const *leaves = fy_leaves_of(tree->shape);
  bool msb_first = tree->device->manager->msb_first;
  for (size_t i = 0; i < tree->shape->leaf_count; live += leaves[i++]->rank) {
    const ferry_region *region = &tree->leaves[i];
    fy_leaf_decode(leaves[i], region->data, live, fy_region_is_padded(leaves[i], region), msb_first,
                   &views[i]);
  }
}
