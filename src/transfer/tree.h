// A checked shape and the device memory that holds it: a buffer, or the operands of one call.
#ifndef FY_TRANSFER_TREE_H
#define FY_TRANSFER_TREE_H

#include "ferry/buffer.h"
#include "transfer/check.h"
#include "transfer/device.h"

typedef struct fy_tree {
  ferry_device *device;
  const ferry_shape *shape;
  const ferry_region *leaves;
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

// Move a checked value into and out of a tree whose memory the CPU can address. Storing leaves the
// tables alone.
void fy_tree_store(const fy_tree *tree, const ferry_view *views);
void fy_tree_load(const fy_tree *tree, const int64_t *live, const ferry_view *views);
FERRY_CHECKED ferry_error *fy_tree_load_sizes(const fy_tree *tree, int64_t *out_live);

#endif
