// A whole tree in one block: for each leaf, room for its elements at the bounds, then its stored
// sizes. Feeds keep their items this way, and a small dynamic result comes back this way. A leaf
// keeps the form, padded or compacted, that it has in the program.
#ifndef FY_TRANSFER_PAYLOAD_H
#define FY_TRANSFER_PAYLOAD_H

#include "base/numbers.h"
#include "transfer/batch.h"
#include "transfer/check.h"

// Up to this size, fetching the dead elements too is quicker than a second trip to the device.
#define FY_SMALL_PAYLOAD_BYTES (256 * FY_KIB)

// Enough for any element, and a cache line where that can pay.
static inline size_t fy_payload_alignment(size_t bytes) {
  return bytes >= 256 ? FY_CACHE_LINE : 16;
}

// Both return the offset of the leaf that follows `*end`, and move that past it.
static inline size_t fy_payload_place_static(size_t *end, const ferry_shape *leaf) {
  size_t offset = fy_align_up(*end, fy_payload_alignment(leaf->packed_bytes));
  *end = offset + leaf->packed_bytes;
  return offset;
}

static inline size_t fy_payload_place(size_t *end, const ferry_shape *leaf) {
  size_t offset = fy_payload_place_static(end, leaf);
  *end += fy_stored_size_bytes(leaf);
  return offset;
}

// Every shape here must have been checked.
size_t fy_payload_bytes(const ferry_shape *shape);

static inline size_t fy_payload_most_copies(const ferry_shape *shape) {
  return shape->leaf_count + shape->dynamic_leaf_count;
}

// Adds the copies from a program's regions into a payload. Where the batch is immediate the sizes
// are at hand, so only the live elements are copied.
void fy_payload_capture(fy_batch *batch, const ferry_shape *shape, const ferry_region *regions,
                        char *payload);

// Checks the sizes in a payload on the host, and gives those of every leaf.
FERRY_CHECKED ferry_error *fy_payload_decode_sizes(const ferry_shape *shape, const char *payload,
                                                   int64_t *out_live);

#endif
