// How a function gives its results their sizes and values.
#include "base/numbers.h"
#include "base/parallel.h"
#include "callback/invocation.h"
#include "value/check.h"

// Null for an index past the last.
static fy_slot *find_result(ferry_call *call, size_t index) {
  fy_invocation *invocation = FY_CONTAINER_OF(call, fy_invocation, call);
  return index < call->result_count ? &fy_invocation_results(invocation)[index] : NULL;
}

FY_FAILURE static ferry_error *refuse_index(const ferry_call *call, size_t index) {
  return fy_error(FERRY_INVALID_ARGUMENT, "there is no result %zu in %s", index,
                  fy_shape_brief(call->result_shape).text);
}

ferry_error *ferry_call_resize_result(ferry_call *call, size_t index, const int64_t *dims) {
  FY_REQUIRE(call);
  fy_slot *slot = find_result(call, index);
  if (slot == NULL) {
    return refuse_index(call, index);
  }
  if (slot->leaf->rank == 0) {
    return NULL;
  }
  FY_REQUIRE(dims);
  ferry_error *error = fy_leaf_check_sizes(slot->leaf, index, dims, "reported");
  if (error != NULL) {
    return fy_error_wrap(error, "result %zu", index);
  }
  fy_slot_resize(slot, dims);
  return NULL;
}

ferry_error *ferry_call_set_result(ferry_call *call, size_t index, const ferry_view *value) {
  FY_REQUIRE(call);
  FY_REQUIRE(value);
  if (FY_CONTAINER_OF(call, fy_invocation, call)->signature->kind == FERRY_CALL_DEVICE) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "%s is for host callbacks; a kernel writes its results on the device",
                    __func__);
  }
  fy_slot *slot = find_result(call, index);
  if (slot == NULL) {
    return refuse_index(call, index);
  }
  ferry_error *error = fy_check_source(slot->leaf, value, 1);
  if (error == NULL) {
    const ferry_shape *all = call->result_shape;
    int previous_node = fy_parallel_prefer_node(call->device->context->numa_node);
    error = fy_slot_assign(slot, value, all->dynamic_leaf_count > 0 ? 0 : all->total_packed_bytes);
    fy_parallel_prefer_node(previous_node);
  }
  return error ? fy_error_wrap(error, "result %zu", index) : NULL;
}
