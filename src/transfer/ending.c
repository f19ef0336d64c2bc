#include "transfer/ending.h"

#include <stdlib.h>

#include "base/event.h"

ferry_error *fy_ending_add_event(fy_ending *ending, ferry_event **out_event) {
  FY_TRY(ferry_event_create(out_event));
  ending->event = fy_event_retain(*out_event);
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
  ferry_event_complete(ending->event, error);
  ferry_event_release(ending->event);
  ferry_error_destroy(error);
}
