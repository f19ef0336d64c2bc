// An infeed's host end.
#include <stdlib.h>

#include "base/trace.h"
#include "infeed/infeed.h"
#include "transfer/express.h"
#include "transfer/upload.h"

typedef struct offer {
  ferry_infeed *feed;
  const ferry_shape *shape;
  const ferry_view *views;
  bool is_lent;
  ferry_completion_fn *done;
  void *context;
  fy_wait wait;
  fy_stock stock;
} offer;

static ferry_error *place_item(offer *self, fy_infeed_form form, size_t header_bytes,
                               size_t payload_bytes, fy_infeed_item **out_item) {
  fy_item *item;
  FY_TRY(fy_room_place(self->feed->base.room, &self->stock, self->shape, header_bytes,
                       payload_bytes, &item));
  *out_item = (fy_infeed_item *)item;
  (*out_item)->form = form;
  return NULL;
}

static ferry_error *store(offer *self, fy_infeed_item **out_item) {
  const ferry_device *device = self->feed->base.device;
  fy_footprint footprint = fy_infeed_footprint(device, self->shape);
  FY_TRY(place_item(self, FY_INFEED_STORED, footprint.header_bytes, footprint.payload_bytes,
                    out_item));
  const ferry_shape *const *leaves = fy_leaves_of(self->shape);
  size_t end = 0;
  for (size_t i = 0; i < self->shape->leaf_count; i++) {
    const ferry_shape *leaf = leaves[i];
    char *image = (*out_item)->base.payload + fy_payload_place(&end, leaf);
    bool is_dynamic = fy_leaf_is_dynamic(leaf);
    fy_leaf_encode(leaf, &self->views[i], is_dynamic && self->feed->is_padded,
                   device->manager->msb_first, image);
    if (is_dynamic) {
      fy_leaf_encode_sizes(leaf, self->views[i].dims, image + leaf->packed_bytes);
    }
  }
  return NULL;
}

static ferry_error *borrow(offer *self, fy_infeed_item **out_item) {
  size_t header_bytes = sizeof(fy_infeed_item) + fy_views_copy_bytes(self->shape);
  FY_TRY(place_item(self, FY_INFEED_LENT, header_bytes, 0, out_item));
  fy_infeed_item *item = *out_item;
  item->lent = (fy_ending){.done = self->done, .context = self->context};
  item->lent_views = fy_views_copy(self->shape, self->views, item->live);
  ferry_error *error = fy_ending_hold_views(&item->lent, self->feed->base.device, self->views,
                                            self->shape->leaf_count);
  if (error != NULL) {
    fy_ending_discard(&item->lent);
    fy_item_free(&item->base);
  }
  return error;
}

typedef struct device_room_wait {
  ferry_infeed *feed;
  size_t bytes;
  ferry_block *block;
  const ferry_error *closed;
} device_room_wait;

static bool is_settled(void *context) {
  device_room_wait *self = context;
  bool none_coming = atomic_load(&self->feed->reads_in_flight) == 0;
  self->block = fy_pool_try_acquire(self->feed->base.room->on_device, self->bytes);
  if (self->block != NULL || none_coming) {
    return true;
  }
  self->closed = atomic_load(&self->feed->base.queue.closed);
  return self->closed != NULL;
}

// A program's thread can run far ahead of its device, so the queue's bounds alone would not bound
// memory. Items that are read but not yet copied are waited for before going outside the room.
static ferry_error *acquire_device_block(offer *self, size_t bytes, ferry_block **out_block) {
  ferry_infeed *feed = self->feed;
  device_room_wait room = {.feed = feed, .bytes = bytes};
  room.block = fy_pool_acquire_or_null(feed->base.room->on_device, bytes, FY_POOL_MAY_GROW);
  if (room.block == NULL) {
    self->stock.missed_room = true;
    fy_signal *signals[] = {&feed->read_finished, &feed->base.queue.has_space};
    FY_TRY(fy_wait_any(&self->wait, signals, FY_COUNT_OF(signals), is_settled, &room));
    FY_TRY(fy_error_share(room.closed));
  }
  *out_block = room.block;
  return room.block ? NULL : fy_device_allocate(feed->base.device, bytes, out_block);
}

// Null when memory runs out.
static fy_plan *plan_upload(const offer *self, char *device_payload) {
  const ferry_shape *shape = self->shape;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  ferry_region *regions = malloc(fy_max(shape->leaf_count, 1) * sizeof *regions);
  if (regions == NULL) {
    return NULL;
  }
  size_t end = 0;
  for (size_t i = 0; i < shape->leaf_count; i++) {
    char *image = device_payload + fy_payload_place(&end, leaves[i]);
    regions[i] = (ferry_region){.data = image, .padded_sizes = image + leaves[i]->packed_bytes};
  }
  fy_tree tree = {.device = self->feed->base.device,
                  .shape = shape,
                  .leaves = regions,
                  .is_one_allocation = true};
  fy_plan *plan = fy_plan_create(&tree);
  if (plan != NULL) {
    unsigned flags = FY_PLAN_NO_PADDING_TAIL | (self->is_lent ? FY_PLAN_LENT : 0) |
                     (self->feed->is_padded ? 0 : FY_PLAN_COMPACTED);
    fy_plan_add_upload(plan, &tree, self->views, flags);
  }
  free(regions);
  return plan;
}

static void finish_upload(void *context, const ferry_error *error) {
  fy_infeed_item *item = context;
  fy_ending_finish(&item->lent, fy_error_share(error));
  fy_infeed_item_release(item, NULL);
}

static ferry_error *start_upload(offer *self, fy_infeed_item *item, size_t device_bytes) {
  ferry_device *device = self->feed->base.device;
  FY_TRY(acquire_device_block(self, device_bytes, &item->on_device));
  if (self->is_lent) {
    FY_TRY(fy_ending_hold_views(&item->lent, device, self->views, self->shape->leaf_count));
  }
  fy_upload upload = {
      .device = device,
      .plan = plan_upload(self, ferry_block_data(item->on_device)),
      .stock = self->stock,
  };
  fy_ending ending = {.done = finish_upload, .context = item};
  ferry_error *error = fy_upload_queue(&upload, &ending, &item->uploaded);
  self->stock = upload.stock;
  return error;
}

static ferry_error *upload(offer *self, fy_infeed_item **out_item) {
  fy_footprint footprint = fy_infeed_footprint(self->feed->base.device, self->shape);
  FY_TRY(place_item(self, FY_INFEED_UPLOADED, footprint.header_bytes, 0, out_item));
  fy_infeed_item *item = *out_item;
  item->lent = (fy_ending){.done = self->done, .context = self->context};
  item->on_device = NULL;
  atomic_init(&item->holders, 2);
  int64_t *live = item->live;
  for (size_t i = 0; i < self->shape->leaf_count; i++) {
    fy_numbers_copy(&live, self->views[i].dims, self->views[i].rank);
  }

  ferry_error *error = start_upload(self, item, footprint.device_bytes);
  if (error != NULL) {
    fy_ending_discard(&item->lent);
    ferry_block_release(item->on_device);
    fy_item_free(&item->base);
  }
  return error;
}

static ferry_error *choose_shape(offer *self) {
  const ferry_shape *own = self->feed->base.shape;
  if (self->shape == NULL && own == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the item has no shape, and neither has the feed");
  }
  if (self->shape == NULL || self->shape == own) {
    self->shape = own;
    return NULL;
  }
  FY_TRY(fy_check_shape(self->shape));
  if (own != NULL && !fy_shape_same_elements(self->shape, own)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the item is %s, but the feed takes %s",
                    fy_shape_brief(self->shape).text, fy_shape_brief(own).text);
  }
  self->shape = own ? own : self->shape;
  return NULL;
}

static ferry_error *enqueue(offer *self, size_t count) {
  fy_feed *base = &self->feed->base;
  FY_TRY(choose_shape(self));
  FY_TRY(fy_check_source(self->shape, self->views, count));
  size_t bytes = self->shape->total_packed_bytes;
  FY_TRY(fy_queue_admit(&base->queue, bytes, &self->wait));

  fy_infeed_item *item = NULL;
  ferry_error *error = !base->device->driver->capabilities.cpu_addresses_memory
                           ? upload(self, &item)
                       : self->is_lent ? borrow(self, &item)
                                       : store(self, &item);
  if (error != NULL) {
    fy_queue_withdraw(&base->queue, bytes);
    return error;
  }
  fy_room_count_if_slow(base->room, &self->stock);
  fy_queue_commit(&base->queue, &item->base.node, bytes, false);
  return NULL;
}

static ferry_error *make_offer(offer *self, size_t count, int64_t timeout_ns,
                               ferry_cancel *cancel) {
  FY_TRY(fy_feed_check_call(timeout_ns));
  fy_feed *base = &self->feed->base;
  const fy_trace_hooks *trace = fy_trace_begin("ferry infeed put");
  self->wait = fy_feed_wait(base, timeout_ns, cancel);
  self->stock = fy_room_stock(base->room, false);
  ferry_error *error = enqueue(self, count);
  fy_trace_end(trace);
  return fy_feed_conclude(base, FY_HOST_END, "putting to", &self->wait, error);
}

static bool put_express(fy_feed *feed, const ferry_shape *shape, const ferry_view *views,
                        size_t count) {
  size_t payload_bytes;
  if (shape == NULL || !fy_express_takes_views(shape, views, count, &payload_bytes)) {
    return false;
  }
  fy_item *item = fy_express_begin_push(feed, shape, FY_STORED_HEADER_BYTES, payload_bytes);
  if (item == NULL) {
    return false;
  }
  ((fy_infeed_item *)item)->form = FY_INFEED_STORED;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0, end = 0; i < count; i++) {
    memcpy(item->payload + fy_payload_place_static(&end, leaves[i]), views[i].data,
           leaves[i]->packed_bytes);
  }
  fy_queue_end_push(&feed->queue, &item->node, shape->total_packed_bytes);
  return true;
}

ferry_error *ferry_infeed_put(ferry_infeed *feed, const ferry_shape *shape,
                              const ferry_view *leaves, size_t count, int64_t timeout_ns,
                              ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  // Only a shape that the general path has just accepted can go express.
  if (fy_express_is_open(&feed->base, NULL, timeout_ns) &&
      put_express(&feed->base, shape ? shape : feed->base.shape, leaves, count)) {
    return NULL;
  }
  offer self = {.feed = feed, .shape = shape, .views = leaves};
  return make_offer(&self, count, timeout_ns, cancel);
}

ferry_error *ferry_infeed_lend(ferry_infeed *feed, const ferry_shape *shape,
                               const ferry_view *leaves, size_t count, ferry_completion_fn *done,
                               void *context, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  offer self = {feed, shape, leaves, .is_lent = true, done, context};
  return make_offer(&self, count, timeout_ns, cancel);
}
