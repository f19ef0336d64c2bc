// An outfeed's device end.
#include "base/trace.h"
#include "outfeed/outfeed.h"
#include "transfer/express.h"
#include "transfer/route.h"

enum {
  LIVE_FETCH_ATTEMPTS = 2
};

typedef struct writing {
  ferry_outfeed *feed;
  ferry_stream *stream;
  const ferry_shape *shape;
  const ferry_region *regions;
  fy_wait wait;
  fy_stock stock;
  fy_route route;
  ferry_message *message;
  fy_fence *fence;
} writing;

// A program can be queued far ahead of its device. If messages that are still on their way could
// push out the rest, none would ever be ready to read, so only one that has arrived does that.
static ferry_error *admit_ahead_of_stream(ferry_outfeed *feed, size_t bytes) {
  FY_TRY(fy_queue_admit_beyond_capacity(&feed->base.queue, bytes));
  fy_queue_shed(&feed->base.queue, atomic_load(&feed->last_arrival));
  return NULL;
}

static ferry_error *admit(writing *self, size_t bytes) {
  fy_queue *queue = &self->feed->base.queue;
  if (self->feed->when_full == FERRY_WHEN_FULL_BLOCK) {
    return fy_queue_admit(queue, bytes, &self->wait);
  }
  if (self->feed->when_full == FERRY_WHEN_FULL_DROP_OLDEST) {
    return self->stream ? admit_ahead_of_stream(self->feed, bytes)
                        : fy_queue_admit_dropping(queue, bytes, &self->wait);
  }
  ferry_error *error = fy_queue_admit(queue, bytes, &(fy_wait){.timeout_ns = 0});
  if (error == fy_timed_out()) {
    return fy_error(FERRY_RESOURCE_EXHAUSTED,
                    "it is full (its capacity is %zu items and %zu bytes) and is set to fail then",
                    queue->capacity_items, queue->capacity_bytes);
  }
  return error;
}

// Adds copies from a snapshot to its message: the live elements if the sizes are known, and
// otherwise the sizes.
static void add_fetches(fy_batch *batch, const ferry_message *message, const int64_t *live) {
  const ferry_shape *shape = message->base.shape;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  const char *snapshot = ferry_block_data(message->snapshot);
  size_t end = 0;
  for (size_t i = 0, dim = 0; i < shape->leaf_count; dim += (size_t)leaves[i++]->rank) {
    size_t offset = fy_payload_place(&end, leaves[i]);
    size_t bytes = fy_stored_size_bytes(leaves[i]);
    if (live != NULL) {
      bytes = fy_leaf_image_bytes(leaves[i], live + dim, fy_message_leaf_is_padded(message, i));
    } else {
      offset += leaves[i]->packed_bytes;
    }
    fy_batch_add(batch, message->base.payload + offset, snapshot + offset, bytes);
  }
}

static void add_whole_fetch(fy_batch *batch, const ferry_message *message) {
  fy_batch_add(batch, message->base.payload, ferry_block_data(message->snapshot),
               fy_payload_bytes(message->base.shape));
}

// The write has been accepted, so with no memory for the list, one copy takes the dead rows too.
static void list_live_fetches(fy_batch *batch, const ferry_message *message) {
  ferry_error *no_memory = fy_batch_init(batch, message->base.shape->leaf_count);
  if (no_memory == NULL) {
    add_fetches(batch, message, fy_message_live(message));
    return;
  }
  ferry_error_destroy(no_memory);
  batch->copies = batch->inline_copies;
  add_whole_fetch(batch, message);
}

// On the download lane, because the relay may by now be waiting for the program's next step.
static ferry_error *fetch_live_elements(const ferry_message *message) {
  fy_batch batch;
  list_live_fetches(&batch, message);
  fy_route route = {0};
  fy_fence *fence = NULL;
  ferry_error *error = fy_route_open(message->feed->base.device, NULL, FY_DEVICE_TO_HOST, &route);
  if (error == NULL) {
    error = fy_route_mark_downloads(&route, batch.copies, batch.count, &fence);
  }
  error = fy_error_first(error, fy_fence_wait(fence));
  fy_route_close(&route);
  fy_batch_destroy(&batch);
  return error;
}

// Does what is left once the first copies have run. Takes `error`, their outcome.
static void complete_download(ferry_message *message, ferry_error *error) {
  message->error = error;
  if (message->snapshot != NULL && message->base.shape->dynamic_leaf_count > 0 &&
      fy_message_check(message)) {
    // The write has been accepted, so a passing failure is worth another try.
    message->error = fetch_live_elements(message);
    for (int tried = 1; message->error != NULL && tried < LIVE_FETCH_ATTEMPTS; tried++) {
      ferry_error_destroy(message->error);
      message->error = fetch_live_elements(message);
    }
  }
  ferry_block_release(message->snapshot);
}

static void finish_in_background(void *context, ferry_error *error) {
  ferry_message *message = context;
  ferry_outfeed *feed = message->feed;
  const fy_trace_hooks *trace = fy_trace_begin("ferry outfeed download");
  complete_download(message, error);
  fy_trace_end(trace);
  if (feed->when_full == FERRY_WHEN_FULL_DROP_OLDEST) {
    atomic_store(&feed->last_arrival, message->base.node.sequence);
    fy_queue_shed(&feed->base.queue, message->base.node.sequence);
  }
  fy_queue_mark_ready(&feed->base.queue, &message->base.node);
  fy_message_drop(message);
  fy_feed_let_go(&feed->base);
}

static ferry_block *acquire_snapshot(writing *self) {
  const fy_room *room = self->feed->base.room;
  size_t bytes = fy_payload_bytes(self->shape);
  ferry_block *snapshot = fy_pool_try_acquire(room->on_device, bytes);
  if (snapshot != NULL) {
    return snapshot;
  }
  self->stock.missed_room = true;
  return fy_pool_try_acquire(room->device->memory, bytes);
}

static ferry_error *queue_copies(writing *self, fy_batch *batch) {
  ferry_message *message = self->message;
  char *snapshot = message->snapshot ? ferry_block_data(message->snapshot) : NULL;
  fy_payload_capture(batch, self->shape, self->regions,
                     snapshot ? snapshot : message->base.payload);
  ferry_error *error =
      fy_route_copy(&self->route, snapshot ? FY_DEVICE_TO_DEVICE : FY_DEVICE_TO_HOST, batch->copies,
                    batch->count);
  if (error != NULL) {
    return fy_route_abandon(&self->route, error);
  }
  batch->count = 0;
  if (snapshot != NULL && self->shape->dynamic_leaf_count > 0) {
    add_fetches(batch, message, NULL);
  } else if (snapshot != NULL) {
    add_whole_fetch(batch, message);
  }
  return fy_route_mark_downloads(&self->route, batch->copies, batch->count, &self->fence);
}

// Lanes last, so making this one while the write can still be refused means that the fetch has it.
static ferry_error *provide_download_lane(ferry_device *device) {
  fy_route route;
  FY_TRY(fy_route_open(device, NULL, FY_DEVICE_TO_HOST, &route));
  fy_route_close(&route);
  return NULL;
}

static ferry_error *start_download(writing *self) {
  ferry_message *message = self->message;
  ferry_device *device = self->feed->base.device;
  bool snapshots = fy_outfeed_snapshots(device, self->shape);
  if (snapshots && self->shape->dynamic_leaf_count > 0) {
    FY_TRY(provide_download_lane(device));
  }
  fy_batch batch;
  FY_TRY(fy_batch_init(&batch, fy_payload_most_copies(self->shape)));
  message->feed = self->feed;
  message->snapshot = snapshots ? acquire_snapshot(self) : NULL;
  ferry_error *error = queue_copies(self, &batch);
  fy_batch_destroy(&batch);
  if (error != NULL) {
    ferry_block_release(message->snapshot);
  }
  return error;
}

// With no stream the message is whole afterwards; with one, its download has started.
static ferry_error *fill_message(writing *self) {
  ferry_message *message = self->message;
  if (self->route.lane == NULL) {
    fy_batch batch;
    fy_batch_init_immediate(&batch);
    fy_payload_capture(&batch, self->shape, self->regions, message->base.payload);
    return NULL;
  }
  FY_TRY(start_download(self));
  if (self->stream != NULL) {
    return NULL;
  }
  complete_download(message, fy_fence_wait(self->fence));
  return fy_cancel_reason(self->wait.fault);
}

static ferry_error *enqueue(writing *self, size_t count, uint64_t tag) {
  fy_feed *base = &self->feed->base;
  FY_TRY(fy_check_shape(self->shape));
  FY_TRY(fy_check_regions(self->shape, self->regions, count));
  if (!fy_works_in_place(base->device, self->stream)) {
    FY_TRY(fy_route_open(base->device, self->stream, FY_DEVICE_TO_HOST, &self->route));
  }
  fy_footprint footprint = fy_message_footprint(self->shape);
  FY_TRY(admit(self, footprint.queue_bytes));

  ferry_error *error = fy_message_create(base->room, &self->stock, self->shape, &footprint,
                                         self->regions, &self->message);
  ferry_message *message = self->message;
  if (error == NULL && (error = fill_message(self)) != NULL) {
    fy_message_drop(message);
  }
  if (error != NULL) {
    fy_queue_withdraw(&base->queue, footprint.queue_bytes);
    return error;
  }

  bool is_pending = self->stream != NULL;
  message->tag = tag;
  atomic_init(&message->holders, is_pending ? 2 : 1);
  fy_room_count_if_slow(base->room, &self->stock);
  fy_queue_commit(&base->queue, &message->base.node, footprint.queue_bytes, is_pending);
  if (is_pending) {
    fy_feed_hold(&self->feed->base);
    fy_route_then(&self->route, self->fence, finish_in_background, message);
  }
  return NULL;
}

static bool write_express(fy_feed *feed, const ferry_shape *shape, const ferry_region *regions,
                          size_t count, uint64_t tag) {
  size_t payload_bytes;
  if (!fy_express_takes_regions(shape, regions, count, &payload_bytes)) {
    return false;
  }
  fy_item *item =
      fy_express_begin_push(feed, shape, fy_plain_message_header_bytes(shape), payload_bytes);
  if (item == NULL) {
    return false;
  }
  fy_message_init(item)->tag = tag;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0, end = 0; i < count; i++) {
    memcpy(item->payload + fy_payload_place_static(&end, leaves[i]), regions[i].data,
           leaves[i]->packed_bytes);
  }
  fy_queue_end_push(&feed->queue, &item->node, shape->total_packed_bytes);
  return true;
}

ferry_error *ferry_outfeed_write(ferry_outfeed *feed, ferry_stream *stream,
                                 const ferry_shape *shape, const ferry_region *leaves, size_t count,
                                 uint64_t tag, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  FY_REQUIRE(shape);
  if (fy_express_is_open(&feed->base, stream, timeout_ns) &&
      write_express(&feed->base, shape, leaves, count, tag)) {
    return NULL;
  }
  FY_TRY(fy_feed_check_call(timeout_ns));
  const fy_trace_hooks *trace = fy_trace_begin("ferry outfeed write");
  writing self = {
      .feed = feed,
      .stream = stream,
      .shape = shape,
      .regions = leaves,
      .wait = fy_feed_wait(&feed->base, timeout_ns, cancel),
      .stock = fy_room_stock(feed->base.room, true),
  };
  ferry_error *error = enqueue(&self, count, tag);
  fy_route_close(&self.route);
  fy_trace_end(trace);
  return fy_feed_conclude(&feed->base, FY_DEVICE_END, "writing to", &self.wait, error);
}
