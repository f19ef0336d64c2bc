// The transport that leaves a value in its lender's memory until a program reads it.
#include "feed/transports.h"
#include "transfer/upload.h"

typedef struct lent_item {
  fy_item base; // Its error is that of a read on a stream, and goes to the lender.
  fy_completion lender;
  bool was_read;
} lent_item;

static void measure(const ferry_shape *shape, fy_footprint *footprint) {
  footprint->header_bytes += fy_views_copy_bytes(shape);
}

static ferry_error *load(fy_item *item, fy_feed_call *call) {
  lent_item *self = (lent_item *)item;
  const fy_feed_args *args = &call->args;
  self->lender = *args->lender;
  self->was_read = false;
  fy_views_copy(item->shape, args->views, fy_item_views(item));
  ferry_error *error =
      fy_completion_hold_views(&self->lender, args->feed->device, args->views, args->count);
  if (error != NULL) {
    fy_completion_discard(&self->lender);
  }
  return error;
}

static void finish_read(void *context, const ferry_error *error) {
  fy_item *item = context;
  item->error = fy_error_share(error);
  fy_item_release(item);
}

static ferry_error *read_by_stream(fy_item *item, const fy_tree *tree, ferry_stream *stream) {
  fy_upload upload = {.device = tree->device, .stream = stream, .plan = fy_plan_create(tree)};
  if (upload.plan != NULL) {
    fy_plan_add_upload(upload.plan, tree, fy_item_views(item), true);
  }
  fy_item_retain(item);
  ferry_error *error =
      fy_upload_queue(&upload, &(fy_completion){.done = finish_read, .context = item}, NULL);
  if (error != NULL) {
    fy_item_release(item);
  }
  return error;
}

static ferry_error *unload(fy_item *item, fy_feed_call *call) {
  fy_tree tree = {.device = call->args.feed->device, .value = fy_feed_program_value(call)};
  if (call->args.stream != NULL) {
    FY_TRY(read_by_stream(item, &tree, call->args.stream));
  } else {
    fy_value_encode(&tree.value, fy_item_views(item), tree.device->manager->msb_first);
  }
  ((lent_item *)item)->was_read = true;
  return NULL;
}

static void destroy(fy_item *item) {
  lent_item *self = (lent_item *)item;
  fy_completion_finish(&self->lender,
                       self->was_read
                           ? fy_error_share(item->error)
                           : fy_error(FERRY_CANCELLED, "the item was dropped before it was read"));
}

const fy_transport fy_lend_transport = {
    .item_bytes = sizeof(lent_item),
    .measure = measure,
    .load = load,
    .unload = unload,
    .destroy = destroy,
};
