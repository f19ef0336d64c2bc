// The transport that uploads a value as soon as it is put, ahead of the program that will read it.
#include "transfer/upload.h"

#include "feed/transports.h"

typedef struct uploaded_item {
  fy_item base; // Its payload is in `on_device`.
  fy_completion lender;
  ferry_block *on_device;
  fy_fence *uploaded;
} uploaded_item;

static void measure(const ferry_shape *shape, fy_footprint *footprint) {
  footprint->staging_bytes = fy_staging_bytes_for_shape(shape);
  footprint->device_bytes = fy_offsets_of(shape)->payload_bytes;
}

static void finish_upload(void *context, const ferry_error *error) {
  uploaded_item *self = context;
  fy_completion_finish(&self->lender, fy_error_share(error));
  fy_item_release(&self->base);
}

static ferry_error *start_upload(uploaded_item *self, fy_feed_call *call) {
  const fy_feed_args *args = &call->args;
  fy_feed *feed = args->feed;
  FY_TRY(fy_reservation_acquire(&feed->on_device, &call->allocation,
                                fy_offsets_of(args->shape)->payload_bytes, &self->on_device));
  self->base.payload = ferry_block_data(self->on_device);
  if (args->lender != NULL) {
    self->lender = *args->lender;
    FY_TRY(fy_completion_hold_views(&self->lender, feed->device, args->views, args->count));
  }
  fy_tree tree = {feed->device, fy_item_value(&self->base), .is_one_allocation = true};
  fy_upload upload = {.device = feed->device,
                      .plan = fy_plan_create(&tree),
                      .reservation = &feed->pinned,
                      .allocation = &call->allocation,
                      .only_recycles = args->lender == NULL};
  if (upload.plan != NULL) {
    fy_plan_add_upload(upload.plan, &tree, args->views, args->lender != NULL);
  }
  fy_item_retain(&self->base);
  return fy_upload_queue(&upload, &(fy_completion){.done = finish_upload, .context = self},
                         &self->uploaded);
}

static ferry_error *load(fy_item *item, fy_feed_call *call) {
  uploaded_item *self = (uploaded_item *)item;
  self->lender = (fy_completion){0};
  self->on_device = NULL;
  ferry_error *error = start_upload(self, call);
  if (error != NULL) {
    fy_completion_discard(&self->lender);
    ferry_block_release(self->on_device);
  }
  return error;
}

static ferry_error *unload(fy_item *item, fy_feed_call *call) {
  uploaded_item *self = (uploaded_item *)item;
  FY_TRY(fy_fence_follow(&call->lease, self->uploaded));
  return fy_unload_to_program(item, call, FY_DEVICE_TO_DEVICE);
}

// The read followed the upload, so the block is free even if the upload's thread has yet to notice.
static void finish_read(fy_item *item, ferry_error *error) {
  // Only a device fault fails a fence, and every later call reports that.
  ferry_error_destroy(error);
  uploaded_item *self = (uploaded_item *)item;
  ferry_block_release(self->on_device);
  self->on_device = NULL;
}

static void destroy(fy_item *item) {
  uploaded_item *self = (uploaded_item *)item;
  fy_fence_release(self->uploaded);
  ferry_block_release(self->on_device);
}

const fy_transport fy_upload_transport = {
    .item_bytes = sizeof(uploaded_item),
    .is_on_device = true,
    .measure = measure,
    .load = load,
    .unload = unload,
    .finish_copy = finish_read,
    .destroy = destroy,
};
