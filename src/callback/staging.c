#include "callback/staging.h"

#include "transfer/payload.h"

static bool stages_elements(const fy_staging *staging) {
  return staging->invocation->signature->kind != FERRY_CALL_DEVICE;
}

// Each side is a payload, except that an aliased result uses its operand's elements.
static void move_elements(fy_invocation *invocation, char *block) {
  fy_invocation_find_aliases(invocation);
  size_t end = 0;
  for (size_t i = 0; i < invocation->slot_count; i++) {
    fy_slot *slot = &invocation->slots[i];
    end = i == invocation->call.operand_count ? fy_align_up(end, FY_CACHE_LINE) : end;
    char *image = block + fy_payload_place(&end, slot->leaf);
    slot->view->data = slot->alias ? slot->alias->view->data : image;
    slot->sizes = image + slot->leaf->packed_bytes;
  }
}

static void move_sizes(fy_invocation *invocation, char *block) {
  for (size_t i = 0; i < invocation->slot_count; i++) {
    invocation->slots[i].sizes = block;
    block += fy_stored_size_bytes(invocation->slots[i].leaf);
  }
}

ferry_error *fy_staging_open(fy_staging *staging, ferry_stream *stream) {
  fy_invocation *invocation = staging->invocation;
  ferry_device *device = invocation->call.device;
  FY_TRY(fy_route_open(device, stream, FY_DEVICE_TO_HOST, &staging->route));
  size_t bytes = invocation->signature->staging_bytes;
  if (bytes == 0) {
    return NULL;
  }
  void *block;
  FY_TRY(fy_borrow(device, FERRY_SCRATCH_PINNED, bytes, &staging->loans, &block));
  (stages_elements(staging) ? move_elements : move_sizes)(invocation, block);
  return NULL;
}

// Takes the batch.
static ferry_error *submit(fy_staging *staging, fy_direction direction, fy_batch *batch) {
  ferry_error *error = fy_route_copy(&staging->route, direction, batch->copies, batch->count);
  fy_batch_destroy(batch);
  return error ? fy_route_abandon(&staging->route, error) : NULL;
}

ferry_error *fy_staging_download(fy_staging *staging, bool sleeps, fy_fence **out_fence) {
  const fy_invocation *invocation = staging->invocation;
  const ferry_shape *shape = invocation->call.operand_shape;
  fy_batch batch;
  FY_TRY(fy_batch_init(&batch, fy_payload_most_copies(shape)));
  for (size_t i = 0; i < shape->leaf_count; i++) {
    const fy_slot *slot = &invocation->slots[i];
    const ferry_region *region = &staging->operands[i];
    // The dead elements come too, because learning the sizes first would take a second wait.
    if (stages_elements(staging)) {
      fy_batch_add(&batch, slot->view->data, region->data, slot->leaf->packed_bytes);
    }
    if (fy_leaf_is_dynamic(slot->leaf)) {
      fy_batch_add(&batch, slot->sizes, fy_region_sizes(slot->leaf, region),
                   fy_stored_size_bytes(slot->leaf));
    }
  }
  FY_TRY(submit(staging, FY_DEVICE_TO_HOST, &batch));
  return fy_route_mark(&staging->route, sleeps, out_fence);
}

static ferry_error *zero_tails(fy_staging *staging) {
  const ferry_call *call = &staging->invocation->call;
  const fy_slot *slots = fy_invocation_results(staging->invocation);
  for (size_t i = 0; i < call->result_count; i++) {
    size_t bytes = fy_slot_tail_bytes(&slots[i]);
    if (bytes > 0) {
      char *tail = (char *)staging->results[i].data + fy_slot_image_bytes(&slots[i]);
      FY_TRY(
          call->device->driver->fill(call->device->context, staging->route.stream, tail, 0, bytes));
    }
  }
  return NULL;
}

ferry_error *fy_staging_upload(fy_staging *staging) {
  const ferry_shape *shape = staging->invocation->call.result_shape;
  const fy_slot *slots = fy_invocation_results(staging->invocation);
  FY_TRY(stages_elements(staging) ? zero_tails(staging) : NULL);
  fy_batch batch;
  FY_TRY(fy_batch_init(&batch, fy_payload_most_copies(shape)));
  for (size_t i = 0; i < shape->leaf_count; i++) {
    const fy_slot *slot = &slots[i];
    const ferry_region *region = &staging->results[i];
    if (stages_elements(staging)) {
      fy_batch_add(&batch, region->data, slot->view->data, fy_slot_image_bytes(slot));
    }
    if (fy_leaf_is_dynamic(slot->leaf)) {
      fy_batch_add(&batch, fy_region_sizes(slot->leaf, region), slot->sizes,
                   fy_stored_size_bytes(slot->leaf));
    }
  }
  return submit(staging, FY_HOST_TO_DEVICE, &batch);
}

ferry_error *fy_staging_close(fy_staging *staging, bool is_in_use) {
  if (is_in_use) {
    return fy_loans_return_behind(staging->loans, &staging->route);
  }
  fy_loans_return(staging->loans);
  fy_route_close(&staging->route);
  return NULL;
}
