#include "transfer/tree.h"

#include <string.h>

static ferry_error *visit_tuples(const ferry_shape *shape, size_t index,
                                 ferry_error *(*visit)(void *, size_t, const ferry_shape *),
                                 void *context) {
  if (shape->type != FERRY_TYPE_TUPLE) {
    return NULL;
  }
  FY_TRY(visit(context, index++, shape));
  size_t end = index - 1 + shape->tuple_count; // The children after the last tuple are not read.
  for (size_t i = 0; index < end; index += shape->children[i++]->tuple_count) {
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
  bool has_only_leaves = node->tuple_count == 1; // Reading each child would miss the cache.
  for (size_t i = 0; i < node->child_count; i++) {
    uint64_t address =
        has_only_leaves ? (uintptr_t)self->next_leaf++->data : render_node(self, node->children[i]);
    memcpy(entries + i * self->pointer_bytes, &address, self->pointer_bytes);
  }
  return (uintptr_t)table->data;
}

void fy_tables_render(const fy_tree *tree, size_t pointer_bytes, void *entries) {
  renderer self = {
      .next_leaf = tree->value.regions,
      .next_table = tree->tables,
      .pointer_bytes = pointer_bytes,
      .next_entry = entries,
  };
  render_node(&self, tree->value.shape);
}
