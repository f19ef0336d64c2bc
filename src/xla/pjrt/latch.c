#include "xla/pjrt/latch.h"

ferry_error *fy_latch_create(fy_latch *latch) {
  ferry_manager *manager;
  ferry_device *device;
  FY_TRY(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  FY_TRY(ferry_manager_device(manager, 0, &device));
  FY_TRY(ferry_shape_create_tuple(NULL, 0, &latch->nothing));
  ferry_infeed_options options = {.struct_size = sizeof options, .capacity_items = 1};
  return ferry_infeed_create(device, &options, &latch->feed);
}

void fy_latch_free(fy_latch *latch) {
  ferry_infeed_release(latch->feed);
  ferry_shape_release(latch->nothing);
}

void fy_latch_open(fy_latch *latch) {
  ferry_infeed_close(latch->feed, NULL);
}

ferry_error *fy_latch_wait(fy_latch *latch, int64_t timeout_ns, ferry_cancel *cancel) {
  ferry_error *error =
      ferry_infeed_read(latch->feed, NULL, latch->nothing, NULL, 0, timeout_ns, cancel);
  if (ferry_error_code(error) == FERRY_OUT_OF_RANGE) {
    ferry_error_destroy(error);
    return NULL;
  }
  return error;
}
