// Eight producers and eight consumers on one feed, which is closed and replaced again and again.
#ifndef FERRY_TESTS_CROWD_H
#define FERRY_TESTS_CROWD_H

#include "ferry/ferry.h"

enum {
  ITEM_BOUND = 48,
  MOST_IN_ONE_TAKE = 4,
};

// A value of the shape s32[<=ITEM_BOUND].
typedef struct item {
  int64_t length;
  int32_t words[ITEM_BOUND];
} item;

// One thread's place on the device.
typedef struct berth {
  ferry_buffer *buffer;
  ferry_stream *stream; // Or null.
} berth;

// An infeed or an outfeed, with its device end wrapped in a transfer so that both ends are alike.
typedef struct feed_kind {
  ferry_error *(*create)(ferry_device *device, const ferry_shape *shape, void **out_feed);
  ferry_error *(*send)(void *feed, const berth *own, item *sent, int64_t timeout_ns);
  ferry_error *(*receive)(void *feed, const berth *own, int64_t timeout_ns, item *out_items,
                          size_t *out_count);
  void (*close)(void *feed);
  void (*release)(void *feed);
} feed_kind;

// Moves about `items` of them, and fails the test unless each arrives once and in order.
void crowd_run(const feed_kind *kind, size_t items);

#endif
