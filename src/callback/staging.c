#include "callback/staging.h"

#include "value/copies.h"

static unsigned staged_parts(const fy_invocation *invocation) {
  return invocation->signature->kind == FERRY_CALL_DEVICE ? FY_COPY_SIZES : FY_COPY_ALL;
}

// For a host callback the operands and the results are each a payload, except that an aliased
// result uses its operand's elements. For a kernel each is a list of sizes.
static void move_slots(fy_invocation *invocation, size_t first, const ferry_shape *shape,
                       char *block) {
  FY_FOR_EACH_LEAF (leaf, shape) {
    fy_slot *slot = &invocation->slots[first + leaf->index];
    if (staged_parts(invocation) == FY_COPY_ALL) {
      slot->view->data = slot->alias ? slot->alias->view->data : block + leaf->offset;
      slot->sizes = block + leaf->offset + leaf->bytes;
    } else if (leaf->sizes_bytes > 0) {
      slot->sizes = block + leaf->first_dim * sizeof(int32_t);
    }
    invocation->staged[first + leaf->index] =
        (ferry_region){slot->view->data, leaf->bytes, slot->sizes};
  }
}

ferry_error *fy_staging_open(fy_staging *staging, ferry_stream *stream) {
  fy_invocation *invocation = staging->invocation;
  const ferry_call *call = &invocation->call;
  const fy_signature *signature = invocation->signature;
  FY_TRY(fy_stream_lease_open(call->device, stream, FY_DEVICE_TO_HOST, &staging->lease));
  if (signature->staging_bytes == 0) {
    return NULL;
  }
  void *block;
  FY_TRY(fy_scratch_acquire(call->device, FERRY_SCRATCH_PINNED, signature->staging_bytes,
                            &staging->wait, &staging->scratch, &block));
  if (staged_parts(invocation) == FY_COPY_ALL) {
    fy_invocation_find_aliases(invocation);
  }
  move_slots(invocation, 0, call->operand_shape, block);
  move_slots(invocation, call->operand_count, call->result_shape,
             (char *)block + signature->results_offset);
  return NULL;
}

// Elements are copied up to the bounds, because learning the sizes first would take a second wait.
ferry_error *fy_staging_download(fy_staging *staging) {
  const fy_invocation *invocation = staging->invocation;
  const ferry_shape *shape = invocation->call.operand_shape;
  fy_value_copy copy = {.to = {shape, .regions = invocation->staged},
                        .from = {shape, .regions = staging->operands},
                        .parts = staged_parts(invocation)};
  bool is_staged = invocation->signature->staging_bytes > 0;
  return is_staged ? fy_copy_value(&staging->lease, FY_DEVICE_TO_HOST, &copy) : NULL;
}

ferry_error *fy_staging_upload(fy_staging *staging) {
  const fy_invocation *invocation = staging->invocation;
  const ferry_call *call = &invocation->call;
  fy_value_copy copy = {
      .to = {call->result_shape, .regions = staging->results},
      .from = {call->result_shape, .regions = invocation->staged + call->operand_count},
      .parts = staged_parts(invocation),
      .live = invocation->live + call->operand_shape->dim_count};
  bool is_staged = invocation->signature->staging_bytes > 0;
  return is_staged ? fy_copy_value(&staging->lease, FY_HOST_TO_DEVICE, &copy) : NULL;
}

ferry_error *fy_staging_close(fy_staging *staging, bool is_in_use) {
  if (is_in_use) {
    return fy_scratch_release_behind(staging->scratch, &staging->lease);
  }
  fy_scratch_release(staging->scratch);
  fy_stream_lease_close(&staging->lease);
  return NULL;
}
