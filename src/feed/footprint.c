#include "feed/footprint.h"

#include "layout/layout.h"
#include "transfer/pipeline.h"

enum {
  SPARE_ITEMS = 2 // Beyond the queue's own: one item being made, and one being used.
};

fy_footprint fy_feed_measure(const fy_feed *feed, const fy_transport *transport,
                             const ferry_shape *shape) {
  fy_footprint footprint = {.queue_bytes = shape->total_packed_bytes,
                            .header_bytes = transport->item_bytes + fy_item_sizes_bytes(shape)};
  transport->measure(shape, &footprint);
  if (feed->kind->has_messages) {
    size_t unpacked_bytes = fy_offsets_of(shape)->unpacked_bytes;
    footprint.header_bytes += fy_message_views_bytes(shape);
    footprint.payload_bytes = fy_saturating_add(footprint.payload_bytes, unpacked_bytes);
    footprint.queue_bytes = fy_saturating_add(footprint.queue_bytes, unpacked_bytes);
  }
  return footprint;
}

size_t fy_feed_count_reserved_items(const fy_feed *feed, size_t queue_bytes) {
  // Where either end can allocate, the reservation grows as it is needed.
  if (feed->device->driver->capabilities.allocates_without_wait) {
    return SPARE_ITEMS;
  }
  size_t by_bytes = feed->queue.capacity_bytes / fy_max(queue_bytes, 1);
  return fy_saturating_add(fy_min(feed->queue.capacity_items, by_bytes), SPARE_ITEMS);
}

ferry_error *fy_feed_reserve(fy_feed *feed, const fy_footprint *footprint) {
  size_t items = fy_feed_count_reserved_items(feed, footprint->queue_bytes);
  size_t block_bytes = footprint->payload_bytes;
  size_t blocks = items;
  if (fy_footprint_shares_page(footprint)) {
    // The cache line allows for alignment and for a reference to the item's shape.
    size_t item_bytes = footprint->header_bytes + footprint->payload_bytes + FY_CACHE_LINE;
    block_bytes = FY_PAGE_BYTES;
    // The first and the last page may be only partly in use.
    blocks = items / ((FY_PAGE_BYTES - sizeof(fy_page)) / item_bytes) + 2;
  }
  if (footprint->staging_bytes > 0) {
    size_t chunk_bytes = fy_chunk_bytes(feed->device, footprint->staging_bytes);
    size_t chunks = fy_min(FY_MAX_CHUNKS, (footprint->staging_bytes - 1) / chunk_bytes + 1);
    size_t chunks_for_pages =
        fy_saturating_multiply(blocks, block_bytes) / chunk_bytes + SPARE_ITEMS;
    block_bytes = chunk_bytes;
    blocks = fy_saturating_add(fy_saturating_multiply(items, chunks), chunks_for_pages);
  }
  FY_TRY(fy_reservation_reserve(&feed->pinned, block_bytes, blocks));
  return footprint->device_bytes > 0
             ? fy_reservation_reserve(&feed->on_device, footprint->device_bytes, items)
             : NULL;
}

ferry_error *fy_feed_reserve_shape(fy_feed *feed, const fy_transport *transport,
                                   const ferry_shape *shape) {
  FY_TRY(fy_check_shape(shape));
  fy_footprint footprint = fy_feed_measure(feed, transport, shape);
  if (fy_works_in_place(feed->device, NULL)) { // The program's own thread will copy the items.
    fy_copy_prepare(shape->total_packed_bytes + fy_offsets_of(shape)->unpacked_bytes, -1);
  }
  return fy_feed_reserve(feed, &footprint);
}
