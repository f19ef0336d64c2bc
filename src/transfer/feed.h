// What infeeds and outfeeds share: a queue, a room, counters, and a name on a device.
#ifndef FY_TRANSFER_FEED_H
#define FY_TRANSFER_FEED_H

#include "ferry/feed.h"
#include "transfer/room.h"

typedef struct fy_feed fy_feed;

typedef struct fy_feed_kind {
  const char *noun;
  size_t struct_bytes; // Of the struct that starts with the fy_feed.
  size_t default_capacity_items;
  void (*discard)(fy_queue_node *node);
  ferry_error *(*prepare_default)(fy_feed *feed); // Or null.
} fy_feed_kind;

typedef enum fy_feed_end {
  FY_HOST_END,
  FY_DEVICE_END,
} fy_feed_end;

struct fy_feed {
  fy_queue queue;
  const fy_feed_kind *kind;
  ferry_device *device;
  fy_room *room;
  ferry_shape *shape; // Or null.
  char name[FERRY_MAX_NAME_BYTES + 1];
  char label[FERRY_MAX_NAME_BYTES + 64]; // Such as "the infeed 'batches' on cuda:0".
  atomic_size_t references;
  atomic_size_t holds; // The copies in flight, and one for all the references.
  struct {
    atomic_uint_fast64_t count;
    atomic_uint_fast64_t ns;
  } waits[2];

  // Guarded by the device's mutex. The device holds a reference to a default feed while it is open.
  fy_feed *next;
  bool is_default;
  bool is_findable;
};

// A zeroed feed of its kind that nobody else can see yet. `name` may be null.
FERRY_CHECKED ferry_error *fy_feed_create(ferry_device *device, const fy_feed_kind *kind,
                                          const char *name, size_t capacity_items,
                                          size_t capacity_bytes, fy_feed **out_feed);

// Takes `error`, the outcome of setting the feed up. On success the feed joins the device's list,
// unless its name is taken; on failure it is released.
FERRY_CHECKED ferry_error *fy_feed_publish(fy_feed *feed, ferry_error *error);

FERRY_CHECKED ferry_error *fy_feed_find(ferry_device *device, const fy_feed_kind *kind,
                                        const char *name, fy_feed **out_feed);

// All three accept null.
fy_feed *fy_feed_retain(fy_feed *feed);
void fy_feed_release(fy_feed *feed);
void fy_feed_close(fy_feed *feed, const ferry_error *reason);

// For a copy in flight, which keeps the feed's memory but not its name.
void fy_feed_hold(fy_feed *feed);
void fy_feed_let_go(fy_feed *feed);

FERRY_CHECKED ferry_error *fy_feed_get_stats(fy_feed *feed, ferry_feed_stats *out_stats);

static inline fy_wait fy_feed_wait(const fy_feed *feed, int64_t timeout_ns, ferry_cancel *cancel) {
  return (fy_wait){
      .timeout_ns = timeout_ns, .cancel = cancel, .fault = &feed->device->context->fault};
}

// What every call at either end checks first.
static inline FERRY_CHECKED ferry_error *fy_feed_check_call(int64_t timeout_ns) {
  return timeout_ns < FERRY_FOREVER ? fy_timeout_check(timeout_ns) : fy_fork_check();
}

// Ends a call: counts its wait, and names the feed in its error. `doing` reads like "reading".
ferry_error *fy_feed_conclude_slowly(fy_feed *feed, fy_feed_end end, const char *doing,
                                     const fy_wait *wait, ferry_error *error);

static inline FERRY_CHECKED ferry_error *fy_feed_conclude(fy_feed *feed, fy_feed_end end,
                                                          const char *doing, const fy_wait *wait,
                                                          ferry_error *error) {
  return error == NULL && wait->waited_ns == 0
             ? NULL
             : fy_feed_conclude_slowly(feed, end, doing, wait, error);
}

// Drops what is queued in all the device's feeds.
void fy_feeds_clear(ferry_device *device);

// The default feeds that nobody but the device holds, messages included.
typedef struct fy_idle_feeds {
  size_t feeds;
  size_t pinned_blocks;
} fy_idle_feeds;

fy_idle_feeds fy_feeds_count_idle_defaults(ferry_device *device);

// For a device that has no other feeds left.
void fy_feeds_release_defaults(ferry_device *device);

#endif
