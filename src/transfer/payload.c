#include "transfer/payload.h"

size_t fy_payload_bytes(const ferry_shape *shape) {
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  size_t end = 0;
  for (size_t i = 0; i < shape->leaf_count; i++) {
    fy_payload_place(&end, leaves[i]);
  }
  return end;
}

// Impossible sizes take no elements. The reader of the payload reports them.
static size_t live_image_bytes(const ferry_shape *leaf, const ferry_region *region) {
  int64_t live[FERRY_MAX_RANK];
  ferry_error *error = fy_leaf_decode_sizes(leaf, 0, fy_region_sizes(leaf, region), live);
  size_t bytes = error ? 0 : fy_leaf_image_bytes(leaf, live, region->padded_sizes != NULL);
  ferry_error_destroy(error);
  return bytes;
}

static void capture_dynamic(fy_batch *batch, const ferry_shape *leaf, const ferry_region *region,
                            char *destination) {
  const char *sizes = fy_region_sizes(leaf, region);
  size_t sizes_bytes = fy_stored_size_bytes(leaf);
  bool sizes_follow = region->padded_sizes == NULL && leaf->data_bytes == leaf->packed_bytes;
  if (batch->copies != NULL && sizes_follow) {
    fy_batch_add(batch, destination, region->data, leaf->packed_bytes + sizes_bytes);
    return;
  }
  size_t bytes = batch->copies ? leaf->packed_bytes : live_image_bytes(leaf, region);
  fy_batch_add(batch, destination, region->data, bytes);
  fy_batch_add(batch, destination + leaf->packed_bytes, sizes, sizes_bytes);
}

void fy_payload_capture(fy_batch *batch, const ferry_shape *shape, const ferry_region *regions,
                        char *payload) {
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  size_t end = 0;
  for (size_t i = 0; i < shape->leaf_count; i++) {
    char *destination = payload + fy_payload_place(&end, leaves[i]);
    if (fy_leaf_is_dynamic(leaves[i])) {
      capture_dynamic(batch, leaves[i], &regions[i], destination);
    } else {
      fy_batch_add(batch, destination, regions[i].data, leaves[i]->packed_bytes);
    }
  }
}

ferry_error *fy_payload_decode_sizes(const ferry_shape *shape, const char *payload,
                                     int64_t *out_live) {
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  size_t end = 0;
  for (size_t i = 0; i < shape->leaf_count; out_live += leaves[i++]->rank) {
    const char *image = payload + fy_payload_place(&end, leaves[i]);
    FY_TRY(fy_leaf_decode_sizes(leaves[i], i, image + leaves[i]->packed_bytes, out_live));
  }
  return NULL;
}
