// How much memory a feed's items take, and reserving it ahead of them.
#ifndef FY_FEED_FOOTPRINT_H
#define FY_FEED_FOOTPRINT_H

#include "feed/feed.h"

fy_footprint fy_feed_measure(const fy_feed *feed, const fy_transport *transport,
                             const ferry_shape *shape);

// Reserves memory for a full queue of such items, as far as the limits allow. It can wait for the
// whole device.
FERRY_CHECKED ferry_error *fy_feed_reserve(fy_feed *feed, const fy_footprint *footprint);

// The same for the items that `transport` makes of `shape`, which it checks first.
FERRY_CHECKED ferry_error *fy_feed_reserve_shape(fy_feed *feed, const fy_transport *transport,
                                                 const ferry_shape *shape);

// For how many items of this size a feed reserves memory.
size_t fy_feed_count_reserved_items(const fy_feed *feed, size_t queue_bytes);

#endif
