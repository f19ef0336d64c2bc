// What an asynchronous transfer holds until it ends, and whom it tells then.
#ifndef FY_TRANSFER_ENDING_H
#define FY_TRANSFER_ENDING_H

#include "ferry/buffer.h"
#include "transfer/device.h"

// Everything is optional, so a zeroed one does nothing.
typedef struct fy_ending {
  ferry_completion_fn *done;
  void *context;
  ferry_event *event;
  ferry_buffer *buffer;
  ferry_block **lent_blocks;
  size_t lent_block_count;
} fy_ending;

// Keeps the blocks of the manager's pool that `views` point into, in case their owner lets go.
FERRY_CHECKED ferry_error *fy_ending_hold_views(fy_ending *ending, ferry_device *device,
                                                const ferry_view *views, size_t count);

// Adds an event, and gives the caller a reference of its own.
FERRY_CHECKED ferry_error *fy_ending_add_event(fy_ending *ending, ferry_event **out_event);

// For a submission that was refused: lets go and tells nobody.
void fy_ending_discard(fy_ending *ending);

// Lets go, calls the completion, then sets the event. Takes `error`.
void fy_ending_finish(fy_ending *ending, ferry_error *error);

#endif
