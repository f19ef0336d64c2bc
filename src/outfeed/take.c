// An outfeed's host end.
#include <inttypes.h>

#include "base/trace.h"
#include "outfeed/outfeed.h"
#include "transfer/express.h"

enum {
  FEEDS_ON_STACK = 16
};

// Uses up a message that cannot be read, and returns why.
static ferry_error *consume_unreadable(ferry_message *message) {
  ferry_error *error = fy_error_wrap(fy_error_share(message->error), "message %" PRIu64,
                                     ferry_message_sequence(message));
  fy_message_drop(message);
  return error;
}

static bool continues_run(void *context, fy_queue_node *node, const fy_queue_node *first) {
  (void)context;
  ferry_message *message = (ferry_message *)node;
  const ferry_message *leader = (const ferry_message *)first;
  bool is_readable = fy_message_check(message);
  return leader == NULL ||
         (is_readable && leader->error == NULL && fy_messages_are_alike(leader, message));
}

static ferry_error *take_run(fy_feed *feed, size_t capacity, fy_wait *wait,
                             ferry_message **out_messages, size_t *out_count) {
  fy_queue_take take = {.capacity = capacity, .accepts = continues_run};
  FY_TRY(fy_queue_take_run(&feed->queue, &take, wait));
  fy_queue_finish(&feed->queue, &take);
  ferry_message *message = (ferry_message *)take.first;
  if (message->error != NULL) {
    return consume_unreadable(message);
  }
  for (size_t i = 0; i < take.count; i++) {
    fy_message_build_views(message);
    out_messages[i] = message;
    message = (ferry_message *)message->base.node.next;
  }
  atomic_fetch_add_explicit(&feed->room->lent_items, take.count, memory_order_relaxed);
  *out_count = take.count;
  return NULL;
}

ferry_error *ferry_outfeed_take(ferry_outfeed *feed, size_t capacity, int64_t timeout_ns,
                                ferry_cancel *cancel, ferry_message **out_messages,
                                size_t *out_count) {
  FY_REQUIRE(feed);
  FY_REQUIRE(out_messages);
  FY_REQUIRE(out_count);
  FY_TRY(fy_feed_check_call(timeout_ns));
  if (capacity == 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: capacity is 0; it must be at least 1", __func__);
  }
  const fy_trace_hooks *trace = fy_trace_begin("ferry outfeed take");
  fy_wait wait = fy_feed_wait(&feed->base, timeout_ns, cancel);
  ferry_error *error = take_run(&feed->base, capacity, &wait, out_messages, out_count);
  fy_trace_end(trace);
  return fy_feed_conclude(&feed->base, FY_HOST_END, "reading", &wait, error);
}

typedef struct destination {
  const ferry_view *views;
  size_t count;
  ferry_error *mismatch;
} destination;

static bool fits_views(void *context, fy_queue_node *node, const fy_queue_node *first) {
  (void)first;
  destination *self = context;
  ferry_message *message = (ferry_message *)node;
  const ferry_shape *shape = message->base.shape;
  if (!fy_message_check(message)) {
    return true;
  }
  self->mismatch = fy_check_destination(shape, self->views, self->count);
  if (self->mismatch == NULL && shape->dynamic_leaf_count > 0) {
    self->mismatch = fy_check_room(shape, self->views, fy_message_live(message));
  }
  return self->mismatch == NULL;
}

static ferry_error *copy_out(fy_feed *feed, destination *to, int64_t *out_dims, fy_wait *wait) {
  fy_queue_take take = {.capacity = 1, .accepts = fits_views, .context = to};
  FY_TRY(fy_queue_take_run(&feed->queue, &take, wait));
  if (take.count == 0) {
    return to->mismatch;
  }
  ferry_message *message = (ferry_message *)take.first;
  ferry_error *error = NULL;
  if (message->error != NULL) {
    error = consume_unreadable(message);
  } else {
    fy_message_copy_out(message, to->views, out_dims);
    fy_message_drop(message);
  }
  fy_queue_finish(&feed->queue, &take);
  return error;
}

static bool get_express(fy_feed *feed, const ferry_view *views, size_t count, int64_t *out_dims) {
  ferry_message *message = (ferry_message *)fy_queue_begin_pop(&feed->queue);
  if (message == NULL) {
    return false;
  }
  size_t payload_bytes;
  if (message->error != NULL ||
      !fy_express_takes_views(message->base.shape, views, count, &payload_bytes)) {
    fy_queue_abort_pop(&feed->queue);
    return false;
  }
  const ferry_shape *const *leaves = fy_leaves_of(message->base.shape);
  for (size_t i = 0, end = 0; i < count; i++) {
    memcpy(views[i].data, message->base.payload + fy_payload_place_static(&end, leaves[i]),
           leaves[i]->packed_bytes);
    if (out_dims != NULL) {
      fy_numbers_copy(&out_dims, leaves[i]->dims, leaves[i]->rank);
    }
  }
  fy_queue_end_pop(&feed->queue, &message->base.node);
  fy_message_drop(message);
  return true;
}

ferry_error *ferry_outfeed_get(ferry_outfeed *feed, const ferry_view *leaves, size_t count,
                               int64_t *out_dims, int64_t timeout_ns, ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  if (fy_express_is_open(&feed->base, NULL, timeout_ns) &&
      get_express(&feed->base, leaves, count, out_dims)) {
    return NULL;
  }
  FY_TRY(fy_feed_check_call(timeout_ns));
  const fy_trace_hooks *trace = fy_trace_begin("ferry outfeed get");
  fy_wait wait = fy_feed_wait(&feed->base, timeout_ns, cancel);
  destination to = {.views = leaves, .count = count};
  ferry_error *error = copy_out(&feed->base, &to, out_dims, &wait);
  fy_trace_end(trace);
  return fy_feed_conclude(&feed->base, FY_HOST_END, "reading", &wait, error);
}

ferry_error *ferry_outfeed_flush(ferry_outfeed *feed, uint64_t count, int64_t timeout_ns,
                                 ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  FY_TRY(fy_feed_check_call(timeout_ns));
  uint64_t written = fy_queue_count(&feed->base.queue).written;
  fy_wait wait = fy_feed_wait(&feed->base, timeout_ns, cancel);
  ferry_error *error =
      fy_queue_await_ready(&feed->base.queue, count < written ? count : written, &wait);
  return fy_feed_conclude(&feed->base, FY_HOST_END, "flushing", &wait, error);
}

typedef struct selection {
  ferry_outfeed *const *feeds;
  size_t count;
  size_t index; // Of the feed that ended the wait.
  ferry_error *error;
} selection;

// All are drained. A reason that someone gave tells more than the plain one.
static void report_closed(selection *self) {
  for (size_t i = self->count; i-- > 0;) {
    if (atomic_load(&self->feeds[i]->base.queue.closed) != fy_closed()) {
      self->index = i;
    }
  }
  self->error = fy_error_share(atomic_load(&self->feeds[self->index]->base.queue.closed));
}

static bool any_is_ready(void *context) {
  selection *self = context;
  size_t drained = 0;
  for (size_t i = 0; i < self->count; i++) {
    fy_feed *feed = &self->feeds[i]->base;
    if (fy_queue_has_ready(&feed->queue) ||
        (self->error = fy_cancel_reason(&feed->device->context->fault)) != NULL) {
      self->index = i;
      return true;
    }
    drained += fy_queue_is_drained(&feed->queue);
  }
  if (drained == self->count) {
    report_closed(self);
  }
  return drained == self->count;
}

static ferry_error *wait_for_any(selection *self, fy_wait *wait) {
  fy_signal *on_stack[2 * FEEDS_ON_STACK];
  fy_signal **signals =
      self->count <= FEEDS_ON_STACK ? on_stack : calloc(self->count, 2 * sizeof *signals);
  if (signals == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < self->count; i++) {
    fy_feed *feed = &self->feeds[i]->base;
    signals[2 * i] = &feed->queue.has_item;
    signals[2 * i + 1] = &feed->device->context->fault.changed;
  }
  ferry_error *error = fy_wait_any(wait, signals, 2 * self->count, any_is_ready, self);
  if (signals != on_stack) {
    free(signals);
  }
  return error ? error : self->error;
}

ferry_error *ferry_outfeed_select(ferry_outfeed *const *feeds, size_t count, int64_t timeout_ns,
                                  ferry_cancel *cancel, size_t *out_index) {
  FY_REQUIRE(feeds);
  FY_REQUIRE(out_index);
  FY_TRY(fy_feed_check_call(timeout_ns));
  if (count == 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: there is no feed to wait for", __func__);
  }
  for (size_t i = 0; i < count; i++) {
    FY_REQUIRE(feeds[i]);
  }
  selection self = {.feeds = feeds, .count = count};
  fy_wait wait = {.timeout_ns = timeout_ns, .cancel = cancel};
  ferry_error *error = wait_for_any(&self, &wait);
  if (error == NULL) {
    *out_index = self.index;
  }
  return fy_feed_conclude(&feeds[self.index]->base, FY_HOST_END, "waiting for", &wait, error);
}
