#include "xla/pjrt/latch.h"

#include <string.h>

#include "base/clock.h"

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

// Takes `error`. Its talk of an infeed would mislead someone whose program has infeeds of its own.
FY_FAILURE static ferry_error *reword(ferry_error *error, int64_t timeout_ns) {
  static const char end_of_subject[] = "host:0: ";
  ferry_code code = ferry_error_code(error);
  const char *message = ferry_error_message(error);
  const char *subject = strstr(message, end_of_subject);
  ferry_error *reworded =
      code == FERRY_DEADLINE_EXCEEDED
          ? fy_error(code, "it has not ended after %g s", (double)timeout_ns / FY_SECOND_NS)
          : ferry_error_create(code, subject ? subject + strlen(end_of_subject) : message);
  ferry_error_destroy(error);
  return reworded;
}

ferry_error *fy_latch_wait(fy_latch *latch, int64_t timeout_ns, ferry_cancel *cancel) {
  ferry_error *error =
      ferry_infeed_read(latch->feed, NULL, latch->nothing, NULL, 0, timeout_ns, cancel);
  if (ferry_error_code(error) == FERRY_OUT_OF_RANGE) {
    ferry_error_destroy(error);
    return NULL;
  }
  return error ? reword(error, timeout_ns) : NULL;
}
