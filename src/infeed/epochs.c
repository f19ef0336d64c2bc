// Marking the end of an epoch, and starting an infeed afresh.
#include "infeed/infeed.h"

static const fy_transport mark_transport = {.item_bytes = sizeof(fy_item)};

static ferry_error *add_mark(fy_feed *feed) {
  fy_footprint footprint = {.header_bytes = sizeof(fy_item)};
  fy_item *mark = fy_arena_allocate_on_heap(&feed->arena, NULL, &footprint);
  if (mark == NULL) {
    return fy_out_of_memory();
  }
  mark->transport = &mark_transport;
  mark->node.tag = 0;
  ferry_error *error = fy_queue_add_mark(&feed->queue, &mark->node);
  if (error != NULL) {
    fy_item_release(mark);
  }
  fy_feed_drop_if_cancelled(feed);
  return error;
}

ferry_error *ferry_infeed_end_epoch(ferry_infeed *feed) {
  FY_REQUIRE(feed);
  FY_TRY(fy_fork_check());
  ferry_error *error = add_mark((fy_feed *)feed);
  return error ? fy_error_wrap(error, "ending an epoch of %s", ((fy_feed *)feed)->label) : NULL;
}

uint64_t ferry_infeed_clear(ferry_infeed *feed) {
  return feed == NULL || fy_in_forked_child ? 0 : fy_queue_clear(&((fy_feed *)feed)->queue);
}

static ferry_error *reopen(fy_feed *feed) {
  FY_TRY(fy_cancel_reason(&feed->cancelled));
  FY_TRY(fy_queue_reopen(&feed->queue));
  if (fy_feed_is_cancelled(feed)) { // The close that was undone may have been that cancel's.
    fy_feed_cancel(feed, NULL);
  }
  return fy_cancel_reason(&feed->cancelled);
}

ferry_error *ferry_infeed_reopen(ferry_infeed *feed) {
  FY_REQUIRE(feed);
  FY_TRY(fy_fork_check());
  ferry_error *error = reopen((fy_feed *)feed);
  return error ? fy_error_wrap(error, "reopening %s", ((fy_feed *)feed)->label) : NULL;
}
