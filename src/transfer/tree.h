// A value on a device, with its index tables if it has any: a buffer, an infeed's item, or the
// regions that a program reads an item into.
#ifndef FY_TRANSFER_TREE_H
#define FY_TRANSFER_TREE_H

#include "ferry/buffer.h"
#include "manager/device.h"
#include "value/check.h"

typedef struct fy_tree {
  ferry_device *device;
  fy_value value;
  const ferry_region *tables; // Or null.
  // The leaves and then the tables lie in order in one allocation, with nothing that matters
  // between them, so one copy may span several.
  bool is_one_allocation;
} fy_tree;

struct ferry_buffer {
  fy_tree tree;
  atomic_size_t references;
  ferry_block *block;
  ferry_allocator allocator;
  void (*release)(void *context);
  void *release_context;
  ferry_region regions[]; // The leaves, then the tables.
};

// Calls `visit` for each tuple, parents first, with its place among the tables.
FERRY_CHECKED ferry_error *fy_for_each_tuple(const ferry_shape *shape,
                                             ferry_error *(*visit)(void *context, size_t index,
                                                                   const ferry_shape *tuple),
                                             void *context);

// The entries in all of a shape's tables: one for each node but the root.
static inline size_t fy_table_entry_count(const ferry_shape *shape) {
  return shape->leaf_count + shape->tuple_count - 1;
}

// Writes the contents of every table, one after another, parents first.
void fy_tables_render(const fy_tree *tree, size_t pointer_bytes, void *entries);

#endif
