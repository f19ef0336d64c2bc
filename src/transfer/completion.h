// What an asynchronous transfer holds, and the callback and event that report its end.
#ifndef FY_TRANSFER_COMPLETION_H
#define FY_TRANSFER_COMPLETION_H

#include "ferry/buffer.h"
#include "manager/registration.h"

// Every field is optional, so a zeroed completion does nothing.
typedef struct fy_completion {
  ferry_completion_fn *done;
  void *context;
  ferry_event *event;
  ferry_buffer *buffer;
  ferry_block **lent_blocks;
  size_t lent_block_count;
  fy_registration_uses registered;
} fy_completion;

// Keeps the blocks and the registrations that `views` point into, in case their owner releases
// them before the transfer ends.
FERRY_CHECKED ferry_error *fy_completion_hold_views(fy_completion *completion, ferry_device *device,
                                                    const ferry_view *views, size_t count);

// Adds an event, and gives the caller a reference of its own.
FERRY_CHECKED ferry_error *fy_completion_add_event(fy_completion *completion,
                                                   ferry_event **out_event);

// Releases what it holds without calling its callback, for a submission that was refused.
void fy_completion_discard(fy_completion *completion);

// Releases what it holds, calls the callback, then completes the event. Takes `error`.
void fy_completion_finish(fy_completion *completion, ferry_error *error);

#endif
