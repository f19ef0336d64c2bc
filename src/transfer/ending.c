#include "transfer/ending.h"

#include <stdlib.h>

struct ferry_event {
  atomic_uint references;
  atomic_bool is_done;
  ferry_error *error; // Written once, before `is_done`.
  fy_signal done;
};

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

ferry_error *fy_ending_add_event(fy_ending *ending, ferry_event **out_event) {
  ferry_event *event = calloc(1, sizeof *event);
  if (event == NULL) {
    return fy_out_of_memory();
  }
  atomic_init(&event->references, 2);
  ending->event = event;
  *out_event = event;
  return NULL;
}

ferry_error *fy_ending_hold_views(fy_ending *ending, ferry_device *device, const ferry_view *views,
                                  size_t count) {
  for (size_t i = 0; i < count; i++) {
    ferry_block *block = fy_pool_retain_at(device->manager->pinned, views[i].data);
    if (block == NULL) {
      continue;
    }
    if (ending->lent_blocks == NULL) {
      ending->lent_blocks = malloc((count - i) * sizeof *ending->lent_blocks);
    }
    if (ending->lent_blocks == NULL) {
      ferry_block_release(block);
      return fy_out_of_memory();
    }
    ending->lent_blocks[ending->lent_block_count++] = block;
  }
  return NULL;
}

static void let_go(fy_ending *ending) {
  for (size_t i = 0; i < ending->lent_block_count; i++) {
    ferry_block_release(ending->lent_blocks[i]);
  }
  free(ending->lent_blocks);
  ferry_buffer_release(ending->buffer);
}

void fy_ending_discard(fy_ending *ending) {
  let_go(ending);
  ferry_event_release(ending->event);
}

void fy_ending_finish(fy_ending *ending, ferry_error *error) {
  let_go(ending);
  if (ending->done != NULL) {
    ending->done(ending->context, error);
  }
  ferry_event *event = ending->event;
  if (event == NULL) {
    ferry_error_destroy(error);
    return;
  }
  event->error = error;
  atomic_store(&event->is_done, true);
  fy_signal_notify(&event->done);
  ferry_event_release(event);
}
