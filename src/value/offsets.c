#include "value/offsets.h"

#include <stdlib.h>

#include "value/leaf.h"

ferry_error *fy_offsets_compute(const ferry_shape *shape) {
  const ferry_shape *const *leaves;
  FY_TRY(fy_shape_leaves(shape, &leaves));
  fy_offsets *table = malloc(sizeof *table + shape->leaf_count * sizeof table->leaves[0]);
  if (table == NULL) {
    return fy_out_of_memory();
  }
  *table = (fy_offsets){0};
  for (size_t i = 0, dim = 0; i < shape->leaf_count; dim += (size_t)leaves[i++]->rank) {
    const ferry_shape *leaf = leaves[i];
    size_t offset = fy_align_up(table->payload_bytes, fy_payload_alignment(leaf->packed_bytes));
    table->leaves[i] = (fy_leaf){.shape = leaf,
                                 .index = i,
                                 .offset = offset,
                                 .bytes = leaf->packed_bytes,
                                 .sizes_bytes = fy_stored_size_bytes(leaf),
                                 .first_dim = dim,
                                 .unpacked_offset = table->unpacked_bytes};
    table->payload_bytes = offset + leaf->packed_bytes + fy_stored_size_bytes(leaf);
    table->unpacked_bytes += fy_leaf_is_packed(leaf) ? leaf->element_count : 0;
  }
  fy_offsets *none = NULL;
  if (!atomic_compare_exchange_strong(&((ferry_shape *)shape)->offsets, &none, table)) {
    free(table); // Another thread got there first.
  }
  return NULL;
}
