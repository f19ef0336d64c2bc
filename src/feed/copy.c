// The transport that copies a value into pinned memory on the producer's own thread.
#include <stdlib.h>

#include "base/parallel.h"
#include "feed/transports.h"

void fy_measure_pinned(const ferry_shape *shape, fy_footprint *footprint) {
  footprint->payload_bytes = fy_offsets_of(shape)->payload_bytes;
}

static ferry_error *load(fy_item *item, fy_feed_call *call) {
  fy_value_copy copy = {fy_item_value(item), fy_feed_program_value(call), FY_COPY_ELEMENTS,
                        fy_item_live(item)};
  if (call->end == FY_HOST_END) {
    fy_value_encode(&copy.to, call->args.views, call->args.feed->device->manager->msb_first);
    return NULL;
  }
  // Impossible sizes do not fail the write. They become the item's error, for its reader.
  item->error = copy.live ? fy_value_read_sizes(&copy.from, fy_item_live(item)) : NULL;
  if (item->error == NULL) {
    fy_copy_value_now(&copy);
  }
  return NULL;
}

ferry_error *fy_unload_to_program(fy_item *item, fy_feed_call *call, fy_direction direction) {
  fy_value_copy copy = {fy_feed_program_value(call), fy_item_value(item), FY_COPY_ALL,
                        fy_item_live(item)};
  if (call->lease.lane == NULL) {
    fy_copy_value_now(&copy);
    return NULL;
  }
  FY_TRY(fy_copy_value(&call->lease, direction, &copy));
  return fy_fence_record(&call->lease, call->lease.is_borrowed, &call->fence);
}

ferry_error *fy_unload_pinned(fy_item *item, fy_feed_call *call) {
  if (call->end == FY_DEVICE_END) {
    return fy_unload_to_program(item, call, FY_HOST_TO_DEVICE);
  }
  fy_value value = fy_item_value(item);
  const ferry_device *device = call->args.feed->device;
  int previous_node = fy_parallel_prefer_node(device->context->numa_node);
  fy_value_decode(&value, fy_item_live(item), call->args.views, device->manager->msb_first);
  fy_parallel_prefer_node(previous_node);
  return NULL;
}

const fy_transport fy_copy_transport = {
    .item_bytes = sizeof(fy_item),
    .measure = fy_measure_pinned,
    .load = load,
    .unload = fy_unload_pinned,
};

typedef struct lender_notice {
  fy_task task;
  fy_stream_lease lease;
  fy_completion lender;
} lender_notice;

static void tell_lender(fy_task *task) {
  lender_notice *self = FY_CONTAINER_OF(task, lender_notice, task);
  fy_completion_finish(&self->lender, NULL);
  fy_stream_lease_close(&self->lease);
  free(self);
}

// The lender may hold a lock that its completion takes, so another thread must call that.
static ferry_error *load_lent(fy_item *item, fy_feed_call *call) {
  lender_notice *notice = malloc(sizeof *notice);
  if (notice == NULL) {
    return fy_out_of_memory();
  }
  *notice = (lender_notice){.task.run = tell_lender, .lender = *call->args.lender};
  ferry_error *error =
      fy_stream_lease_open_own(call->args.feed->device, FY_LANE_UPLOAD, &notice->lease);
  error = error ? error : load(item, call);
  if (error != NULL) {
    fy_stream_lease_close(&notice->lease);
    free(notice);
    return error;
  }
  fy_worker_post(notice->lease.lane->worker, &notice->task);
  return NULL;
}

const fy_transport fy_copy_lent_transport = {
    .item_bytes = sizeof(fy_item),
    .measure = fy_measure_pinned,
    .load = load_lent,
    .unload = fy_unload_pinned,
};
