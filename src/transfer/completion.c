#include "transfer/completion.h"

#include <stdlib.h>

#include "base/event.h"

ferry_error *fy_completion_add_event(fy_completion *completion, ferry_event **out_event) {
  FY_TRY(fy_event_create_for_transfer(out_event));
  completion->event = *out_event;
  return NULL;
}

ferry_error *fy_completion_hold_views(fy_completion *completion, ferry_device *device,
                                      const ferry_view *views, size_t count) {
  for (size_t i = 0; i < count; i++) {
    ferry_block *block = fy_pinned_retain_at(device->manager, views[i].data);
    if (block == NULL) {
      continue;
    }
    if (completion->lent_blocks == NULL) {
      completion->lent_blocks = malloc((count - i) * sizeof *completion->lent_blocks);
    }
    if (completion->lent_blocks == NULL) {
      ferry_block_release(block);
      return fy_out_of_memory();
    }
    completion->lent_blocks[completion->lent_block_count++] = block;
  }
  return fy_registration_uses_begin(&completion->registered, device, views, count);
}

static void release_memory(fy_completion *completion) {
  for (size_t i = 0; i < completion->lent_block_count; i++) {
    ferry_block_release(completion->lent_blocks[i]);
  }
  free(completion->lent_blocks);
  fy_registration_uses_end(&completion->registered);
  ferry_buffer_release(completion->buffer);
}

void fy_completion_discard(fy_completion *completion) {
  release_memory(completion);
  ferry_event_release(completion->event);
}

void fy_completion_finish(fy_completion *completion, ferry_error *error) {
  release_memory(completion);
  if (completion->done != NULL) {
    completion->done(completion->context, error);
  }
  fy_event_complete(completion->event, error);
  ferry_event_release(completion->event);
  ferry_error_destroy(error);
}
