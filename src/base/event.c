#include "base/event.h"

#include <stdlib.h>

#include "base/fork.h"
#include "base/wait.h"

struct ferry_event {
  atomic_uint references;
  bool is_for_transfer;
  atomic_flag is_claimed; // Set by the first completion, which alone writes `error`.
  atomic_bool is_done;
  ferry_error *error;
  fy_signal done;
};

ferry_error *ferry_event_create(ferry_event **out_event) {
  FY_REQUIRE(out_event);
  fy_fork_watch();
  ferry_event *event = malloc(sizeof *event);
  if (event == NULL) {
    return fy_out_of_memory();
  }
  *event = (ferry_event){.references = 1, .is_claimed = ATOMIC_FLAG_INIT};
  *out_event = event;
  return NULL;
}

ferry_error *fy_event_create_for_transfer(ferry_event **out_event) {
  FY_TRY(ferry_event_create(out_event));
  (*out_event)->is_for_transfer = true;
  atomic_init(&(*out_event)->references, 2);
  return NULL;
}

void fy_event_complete(ferry_event *event, const ferry_error *error) {
  if (event == NULL || fy_in_forked_child || atomic_flag_test_and_set(&event->is_claimed)) {
    return;
  }
  // A waiter may release the caller's reference as soon as it wakes.
  atomic_fetch_add_explicit(&event->references, 1, memory_order_relaxed);
  event->error = fy_error_share(error);
  atomic_store(&event->is_done, true);
  fy_signal_notify(&event->done);
  ferry_event_release(event);
}

// A transfer's event tells its waiter that ferry is done with the caller's memory, so only the
// transfer may complete it.
void ferry_event_complete(ferry_event *event, const ferry_error *error) {
  if (event != NULL && !event->is_for_transfer) {
    fy_event_complete(event, error);
  }
}

static bool is_done(void *context) {
  ferry_event *event = context;
  return atomic_load(&event->is_done);
}

ferry_error *ferry_event_wait(ferry_event *event, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(event);
  FY_TRY(fy_fork_check());
  FY_TRY(fy_timeout_check(timeout_ns));
  fy_wait wait = {.timeout_ns = timeout_ns, .cancel = cancel};
  FY_TRY(fy_wait_for(&wait, &event->done, is_done, event));
  return fy_error_share(event->error);
}

void ferry_event_release(ferry_event *event) {
  if (event != NULL && atomic_fetch_sub(&event->references, 1) == 1) {
    ferry_error_destroy(event->error);
    free(event);
  }
}
