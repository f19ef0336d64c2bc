// An infeed's device end.
#include "base/trace.h"
#include "infeed/infeed.h"
#include "transfer/express.h"
#include "transfer/upload.h"

typedef struct reading {
  ferry_infeed *feed;
  fy_tree tree;
  ferry_stream *stream;
  fy_route route;
  ferry_error *mismatch;
} reading;

static ferry_error *check_form(const reading *self) {
  const ferry_shape *shape = self->tree.shape;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0; shape->dynamic_leaf_count > 0 && i < shape->leaf_count; i++) {
    bool padded = self->tree.leaves[i].padded_sizes != NULL;
    if (fy_leaf_is_dynamic(leaves[i]) && padded != self->feed->is_padded) {
      return fy_error(FERRY_INVALID_ARGUMENT,
                      "the program reads leaf %zu, %s, %s, but the feed was made to hold it %s", i,
                      fy_shape_brief(leaves[i]).text, padded ? "padded" : "compacted",
                      padded ? "compacted" : "padded");
    }
  }
  return NULL;
}

static bool accepts(void *context, fy_queue_node *node, const fy_queue_node *first) {
  (void)first;
  reading *self = context;
  const ferry_shape *shape = ((const fy_item *)node)->shape;
  if (shape != self->tree.shape && !fy_shape_same_elements(shape, self->tree.shape)) {
    self->mismatch =
        fy_error(FERRY_INVALID_ARGUMENT, "the program reads %s, but the next item is %s",
                 fy_shape_brief(self->tree.shape).text, fy_shape_brief(shape).text);
  }
  return self->mismatch == NULL;
}

static ferry_error *zero_tail(reading *self, const ferry_shape *leaf, char *data, size_t from) {
  ferry_device *device = self->tree.device;
  size_t bytes = leaf->packed_bytes - from;
  if (!self->feed->is_padded || bytes == 0) {
    return NULL;
  }
  if (self->route.lane == NULL) {
    memset(data + from, 0, bytes);
    return NULL;
  }
  return device->driver->fill(device->context, self->route.stream, data + from, 0, bytes);
}

// Adds the copies from the item's payload to the program's memory, and zeroes the padding.
static ferry_error *add_copies(reading *self, const fy_infeed_item *item, fy_batch *batch) {
  bool is_stored = item->form == FY_INFEED_STORED;
  const char *payload = is_stored ? item->base.payload : ferry_block_data(item->on_device);
  const ferry_shape *const *leaves = fy_leaves_of(self->tree.shape);
  size_t end = 0;
  for (size_t i = 0, dim = 0; i < self->tree.shape->leaf_count; dim += (size_t)leaves[i++]->rank) {
    const ferry_shape *leaf = leaves[i];
    const ferry_region *region = &self->tree.leaves[i];
    const char *image = payload + fy_payload_place(&end, leaf);
    size_t bytes = leaf->packed_bytes;
    if (fy_leaf_is_dynamic(leaf)) {
      const char *sizes = image + leaf->packed_bytes;
      int64_t stored[FERRY_MAX_RANK];
      if (is_stored) {
        FY_TRY(fy_leaf_decode_sizes(leaf, i, sizes, stored));
      }
      bytes =
          fy_leaf_image_bytes(leaf, is_stored ? stored : item->live + dim, self->feed->is_padded);
      fy_batch_add(batch, fy_region_sizes(leaf, region), sizes, fy_stored_size_bytes(leaf));
      FY_TRY(zero_tail(self, leaf, region->data, bytes));
    }
    fy_batch_add(batch, region->data, image, bytes);
  }
  return NULL;
}

static ferry_error *deliver_in_place(reading *self, fy_infeed_item *item) {
  if (item->form == FY_INFEED_LENT) {
    fy_tree_store(&self->tree, item->lent_views);
  } else {
    fy_batch batch;
    fy_batch_init_immediate(&batch);
    FY_TRY(add_copies(self, item, &batch));
  }
  fy_infeed_item_release(item, NULL);
  return NULL;
}

static void finish_lent_read(void *context, const ferry_error *error) {
  fy_infeed_item_release(context, error);
}

static ferry_error *deliver_lent(reading *self, fy_infeed_item *item) {
  fy_upload upload = {
      .device = self->tree.device, .stream = self->stream, .plan = fy_plan_create(&self->tree)};
  if (upload.plan != NULL) {
    fy_plan_add_upload(upload.plan, &self->tree, item->lent_views, FY_PLAN_LENT);
  }
  return fy_upload_queue(&upload, &(fy_ending){.done = finish_lent_read, .context = item}, NULL);
}

static ferry_error *queue_copies(reading *self, fy_infeed_item *item) {
  bool is_uploaded = item->form == FY_INFEED_UPLOADED;
  FY_TRY(fy_route_follow(&self->route, is_uploaded ? item->uploaded : NULL));
  fy_batch batch;
  FY_TRY(fy_batch_init(&batch, fy_payload_most_copies(self->tree.shape)));
  ferry_error *error = add_copies(self, item, &batch);
  if (error == NULL) {
    error = fy_route_copy(&self->route, is_uploaded ? FY_DEVICE_TO_DEVICE : FY_HOST_TO_DEVICE,
                          batch.copies, batch.count);
  }
  fy_batch_destroy(&batch);
  return error;
}

static void finish_read(void *context, ferry_error *error) {
  // Only a device fault fails a fence, and every later call reports that.
  ferry_error_destroy(error);
  fy_infeed_item *item = context;
  ferry_infeed *feed = item->reader;
  fy_infeed_item_release(item, NULL);
  atomic_fetch_sub(&feed->reads_in_flight, 1);
  fy_signal_notify(&feed->read_finished);
  fy_feed_let_go(&feed->base);
}

static ferry_error *deliver_by_stream(reading *self, fy_infeed_item *item) {
  ferry_error *error = queue_copies(self, item);
  if (error != NULL) {
    return fy_route_abandon(&self->route, error);
  }
  fy_fence *fence;
  FY_TRY(fy_route_mark(&self->route, self->stream != NULL, &fence));
  if (self->stream == NULL) {
    FY_TRY(fy_fence_wait(fence));
    fy_infeed_item_release(item, NULL);
    return NULL;
  }
  item->reader = self->feed;
  fy_feed_hold(&self->feed->base);
  atomic_fetch_add(&self->feed->reads_in_flight, 1);
  fy_route_then(&self->route, fence, finish_read, item);
  return NULL;
}

static ferry_error *read_item(reading *self, size_t count, fy_wait *wait) {
  fy_feed *base = &self->feed->base;
  if (self->tree.shape != base->shape) {
    FY_TRY(fy_check_shape(self->tree.shape));
  }
  FY_TRY(fy_check_regions(self->tree.shape, self->tree.leaves, count));
  FY_TRY(check_form(self));
  bool in_place = fy_works_in_place(base->device, self->stream);
  if (!in_place) {
    FY_TRY(fy_route_open(base->device, self->stream, FY_HOST_TO_DEVICE, &self->route));
  }

  fy_queue_take take = {.capacity = 1, .accepts = accepts, .context = self};
  FY_TRY(fy_queue_take_run(&base->queue, &take, wait));
  if (take.count == 0) {
    return self->mismatch;
  }
  fy_infeed_item *item = (fy_infeed_item *)take.first;
  ferry_error *error = in_place                       ? deliver_in_place(self, item)
                       : item->form == FY_INFEED_LENT ? deliver_lent(self, item)
                                                      : deliver_by_stream(self, item);
  if (error != NULL) {
    fy_queue_put_back(&base->queue, &take);
    return error;
  }
  fy_queue_finish(&base->queue, &take);
  return NULL;
}

static bool read_express(fy_feed *feed, const ferry_shape *shape, const ferry_region *regions,
                         size_t count) {
  size_t payload_bytes;
  if (!fy_express_takes_regions(shape, regions, count, &payload_bytes)) {
    return false;
  }
  fy_infeed_item *item = (fy_infeed_item *)fy_queue_begin_pop(&feed->queue);
  if (item == NULL) {
    return false;
  }
  if (item->form != FY_INFEED_STORED ||
      (item->base.shape != shape && !fy_shape_same_elements(item->base.shape, shape))) {
    fy_queue_abort_pop(&feed->queue);
    return false;
  }
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0, end = 0; i < count; i++) {
    memcpy(regions[i].data, item->base.payload + fy_payload_place_static(&end, leaves[i]),
           leaves[i]->packed_bytes);
  }
  fy_queue_end_pop(&feed->queue, &item->base.node);
  fy_item_free(&item->base);
  return true;
}

ferry_error *ferry_infeed_read(ferry_infeed *feed, ferry_stream *stream, const ferry_shape *shape,
                               const ferry_region *leaves, size_t count, int64_t timeout_ns,
                               ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  FY_REQUIRE(shape);
  if (fy_express_is_open(&feed->base, stream, timeout_ns) &&
      read_express(&feed->base, shape, leaves, count)) {
    return NULL;
  }
  FY_TRY(fy_feed_check_call(timeout_ns));
  const fy_trace_hooks *trace = fy_trace_begin("ferry infeed read");
  reading self = {
      .feed = feed,
      .tree = {.device = feed->base.device, .shape = shape, .leaves = leaves},
      .stream = stream,
  };
  fy_wait wait = fy_feed_wait(&feed->base, timeout_ns, cancel);
  ferry_error *error = read_item(&self, count, &wait);
  fy_route_close(&self.route);
  fy_trace_end(trace);
  return fy_feed_conclude(&feed->base, FY_DEVICE_END, "reading", &wait, error);
}
