// A feed's lifetime, its name on its device, and its counters. engine.h moves the items.
#ifndef FY_FEED_FEED_H
#define FY_FEED_FEED_H

#include "feed/arena.h"
#include "feed/parts.h"
#include "ferry/outfeed.h"
#include "manager/device.h"

#define FY_MAX_ORIGIN_BYTES 255 // A feed's label keeps the end of a longer one.

typedef struct fy_feed fy_feed;

typedef struct fy_feed_kind {
  const char *noun;
  size_t default_capacity_items;
  bool has_messages; // Readers use the items without a copy, so each item needs views.
  ferry_error *(*prepare)(fy_feed *feed); // Runs before a new feed can be found.
} fy_feed_kind;

typedef enum fy_feed_end {
  FY_HOST_END,
  FY_DEVICE_END,
} fy_feed_end;

// What a feed is made with. Zero gives the default.
typedef struct fy_feed_options {
  const char *name;
  const char *origin;
  size_t capacity_items;
  size_t capacity_bytes;
  ferry_when_full when_full;
  const ferry_shape *shape;       // If set, the shape of every item.
  bool is_padded;                 // The form of the dynamic leaves that the host end puts.
  const ferry_infeed_part *parts; // They need a shape.
  size_t part_count;
} fy_feed_options;

// A ferry_infeed or a ferry_outfeed is one of these.
struct fy_feed {
  fy_queue queue;
  const fy_feed_kind *kind;
  ferry_device *device;
  ferry_shape *shape; // These three are as in its options.
  ferry_when_full when_full;
  bool is_padded;
  ferry_cancel cancelled; // Holds the error for the device end.
  fy_reservation pinned;
  fy_reservation on_device;
  fy_parts *parts; // Null unless several devices read it, each a part of every item.
  char name[FERRY_MAX_NAME_BYTES + 1]; // Empty for a default feed and for an unnamed one.
  // Such as "the infeed 'batches' on cuda:0".
  char label[FERRY_MAX_NAME_BYTES + FY_MAX_ORIGIN_BYTES + 80];

  // Callers hold uses, and pages hold references. So a message or a copy in flight keeps the feed's
  // memory, but neither its name nor its other items.
  fy_entry entry;
  atomic_bool is_default; // The device holds a use of its default feed.
  atomic_bool is_latest;  // No other feed has had its name since. This outlasts a close.
  fy_feed *next;          // In the device's list, under the device's mutex.

  atomic_uint_fast64_t slow_items;
  atomic_uint_fast64_t last_arrival; // For drop-oldest: the last sequence number to reach the host.
  atomic_size_t early_parts; // Its parts of messages that another device has yet to write to.
  fy_wait_totals waits[2];   // For each end.

  alignas(2 * FY_CACHE_LINE) fy_arena arena;
  alignas(2 * FY_CACHE_LINE) atomic_size_t messages_out; // Taken and not yet released.
  atomic_size_t kept_bytes;
};

FERRY_CHECKED ferry_error *fy_feed_create(ferry_device *device, const fy_feed_kind *kind,
                                          const fy_feed_options *options, fy_feed **out_feed);

// A null name gives the device's default feed, which is made if need be.
FERRY_CHECKED ferry_error *fy_feed_find(ferry_device *device, const fy_feed_kind *kind,
                                        const char *name, fy_feed **out_feed);

// The same, but a closed feed is found too, until another has had its name.
FERRY_CHECKED ferry_error *fy_feed_find_latest(ferry_device *device, const fy_feed_kind *kind,
                                               const char *name, fy_feed **out_feed);

// All five accept null.
fy_feed *fy_feed_retain(fy_feed *feed);
void fy_feed_release(fy_feed *feed);
void fy_feed_close(fy_feed *feed, const ferry_error *reason);
void fy_feed_cancel(fy_feed *feed, const char *reason);
void fy_feed_free_name(fy_feed *feed);

static inline bool fy_feed_is_cancelled(fy_feed *feed) {
  return atomic_load(&feed->cancelled.reason) != NULL;
}

static inline bool fy_feed_drops(const fy_feed *feed) {
  return feed->when_full == FERRY_WHEN_FULL_DROP_OLDEST;
}

// Empties an infeed that has been cancelled. Whoever adds an item to the queue calls this, since a
// cancel cannot drop an item that is on its way in or out.
static inline void fy_feed_drop_if_cancelled(fy_feed *feed) {
  if (fy_feed_is_cancelled(feed) && !feed->kind->has_messages) {
    fy_queue_clear(&feed->queue);
  }
}

FERRY_CHECKED ferry_error *fy_feed_get_stats(fy_feed *feed, ferry_feed_stats *out_stats);

static inline fy_feed *fy_item_feed(const fy_item *item) {
  return FY_CONTAINER_OF(fy_item_page(item)->owner, fy_feed, entry);
}

#endif
