// What infeeds and outfeeds have in common.
#include "conformance/rig.h"

static void names_are_unique_while_open(void **state) {
  (void)state;
  ferry_infeed_options options = {.struct_size = sizeof options, .name = "batches"};
  ferry_infeed *first = rig_infeed(options);
  ferry_infeed *found = NULL;
  assert_fails(ferry_infeed_create(rig.device, &options, &found), FERRY_ALREADY_EXISTS,
               "'batches'");
  assert_ok(ferry_infeed_find(rig.device, "batches", &found));
  assert_ptr_equal(found, first);
  ferry_infeed_release(found);

  ferry_outfeed *outfeed = NULL;
  assert_fails(ferry_outfeed_find(rig.device, "batches", &outfeed), FERRY_NOT_FOUND, "'batches'");
  rig_outfeed((ferry_outfeed_options){.name = "batches"});

  ferry_infeed_close(first, NULL);
  assert_fails(ferry_infeed_find(rig.device, "batches", &found), FERRY_NOT_FOUND, "'batches'");
  assert_ptr_not_equal(rig_infeed(options), first);
}

static void assert_latest(const ferry_infeed *expected) {
  ferry_infeed *found = NULL;
  ferry_error *error = ferry_infeed_find_latest(rig.device, "batches", &found);
  assert_int_equal(ferry_error_code(error), expected ? FERRY_OK : FERRY_NOT_FOUND);
  assert_ptr_equal(found, expected);
  ferry_error_destroy(error);
  ferry_infeed_release(found);
}

static void a_reader_finds_the_last_infeed_to_have_had_a_name(void **state) {
  (void)state;
  ferry_infeed_options options = {.struct_size = sizeof options, .name = "batches"};
  rig_outfeed((ferry_outfeed_options){.name = "batches"});
  assert_latest(NULL);
  ferry_infeed *first = rig_infeed(options);
  assert_latest(first);
  ferry_infeed_close(first, NULL);
  assert_latest(first);

  // What a successor has displaced never comes back.
  ferry_infeed *second;
  assert_ok(ferry_infeed_create(rig.device, &options, &second));
  ferry_infeed_close(second, NULL);
  assert_latest(second);
  ferry_infeed_release(second);
  assert_latest(NULL);

  ferry_infeed *third = rig_infeed(options);
  ferry_infeed_close(third, NULL);
  ferry_infeed_free_name(third);
  assert_latest(NULL);
}

static void the_default_pair_keeps_its_items_and_returns_after_a_close(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[3]");
  ferry_buffer *buffer = rig_buffer(shape);
  for (int round = 0; round < 2; round++) {
    value *sent = rig_value(shape, NULL, DENSE);
    ferry_infeed *infeed = NULL;
    ferry_outfeed *outfeed = NULL;
    assert_ok(ferry_infeed_find(rig.device, NULL, &infeed));
    assert_ok(put_value(infeed, shape, sent));
    ferry_infeed_release(infeed);
    assert_ok(ferry_infeed_find(rig.device, NULL, &infeed));
    assert_ok(ferry_outfeed_find(rig.device, NULL, &outfeed));
    assert_ok(read_into(infeed, buffer));
    assert_ok(write_from(outfeed, buffer));
    ferry_message *message = take_one(outfeed);
    assert_true(value_matches(sent, ferry_message_leaves(message)));
    assert_int_equal(ferry_message_sequence(message), 0);
    ferry_message_release(message);
    ferry_infeed_close(infeed, NULL);
    ferry_outfeed_close(outfeed, NULL);
    ferry_infeed_release(infeed);
    ferry_outfeed_release(outfeed);
  }
}

static void whole_trees_pass_in_order(void **state) {
  (void)state;
  static const struct {
    const char *shape;
    int64_t live[4];
  } items[] = {
      {"((f32[2], (u8[0], ())), token[], s32[])", {2, 0}},
      {"()", {0}},
      {"s4[7]{0:E(4)}", {7}},
      {"(s4[<=9]{0:E(4)}, f64[<=5,<=3]{0,1}, u2[<=4])", {7, 4, 2, 0}},
      {"bf16[<=200000]", {150000}},
  };
  ferry_infeed *infeed = rig_infeed((ferry_infeed_options){0});
  ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){0});
  ferry_shape *shapes[COUNT_OF(items)];
  value *sent[COUNT_OF(items)];
  for (size_t i = 0; i < COUNT_OF(items); i++) {
    shapes[i] = rig_shape(items[i].shape);
    sent[i] = rig_value(shapes[i], items[i].live, STRIDED);
    assert_ok(put_value(infeed, shapes[i], sent[i]));
  }
  for (size_t i = 0; i < COUNT_OF(items); i++) {
    ferry_buffer *buffer = rig_buffer(shapes[i]);
    assert_ok(read_into(infeed, buffer));
    assert_ok(write_from(outfeed, buffer));
  }
  for (size_t i = 0; i < COUNT_OF(items); i++) {
    ferry_message *message = take_one(outfeed);
    assert_true(ferry_shape_equal(ferry_message_shape(message), shapes[i]));
    assert_true(value_matches(sent[i], ferry_message_leaves(message)));
    assert_int_equal(ferry_message_sequence(message), i);
    ferry_message_release(message);
  }
}

// With no stream, the host platform has a shorter way for these, from a shape's second item on.
static void a_run_of_small_items_passes_and_is_still_checked(void **state) {
  (void)state;
  enum {
    ITEMS = 700 // More than fit in one page of a feed's room.
  };
  ferry_shape *shape = rig_shape("(u8[3], f32[2,40], s16[])");
  ferry_buffer *buffer = rig_buffer(shape);
  const ferry_region *regions = ferry_buffer_leaves(buffer);
  ferry_infeed *infeed = rig_infeed((ferry_infeed_options){.capacity_items = ITEMS});
  ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){.capacity_items = ITEMS});
  ferry_shape *other = rig_shape("(u8[3], f32[40,2], s16[])");
  value *wrong = rig_blank(other, NULL, DENSE);
  value *sent[ITEMS];
  for (int i = 0; i < ITEMS; i++) {
    assert_fails(put_value(infeed, shape, wrong), FERRY_INVALID_ARGUMENT, "f32[40,2]");
    sent[i] = rig_value(shape, NULL, i % 7 == 0 ? STRIDED : DENSE);
    assert_ok(put_value(infeed, shape, sent[i]));
  }
  assert_fails(ferry_infeed_put(infeed, shape, sent[1]->views, 3, 0, NULL), FERRY_DEADLINE_EXCEEDED,
               "timed out");
  for (uint64_t i = 0; i < ITEMS; i++) {
    assert_fails(ferry_infeed_read(infeed, NULL, other, regions, 3, 0, NULL),
                 FERRY_INVALID_ARGUMENT, "f32[40,2]");
    assert_ok(ferry_infeed_read(infeed, NULL, shape, regions, 3, 0, NULL));
    assert_ok(ferry_outfeed_write(outfeed, NULL, shape, regions, 3, i, 0, NULL));
  }
  for (int i = 0; i < ITEMS - 1; i++) {
    assert_fails(ferry_outfeed_get(outfeed, wrong->views, 3, NULL, 0, NULL), FERRY_INVALID_ARGUMENT,
                 "f32[40,2]");
    value *received = rig_blank(shape, NULL, DENSE);
    int64_t live[3];
    assert_ok(ferry_outfeed_get(outfeed, received->views, 3, live, 0, NULL));
    assert_true(value_matches(sent[i], received->views));
    assert_memory_equal(live, sent[i]->dims, sizeof live);
  }
  ferry_message *last = take_one(outfeed);
  assert_int_equal(ferry_message_tag(last), ITEMS - 1);
  assert_int_equal(ferry_message_sequence(last), ITEMS - 1);
  ferry_message_release(last);
  assert_int_equal(infeed_stats(infeed).read, ITEMS);
  assert_int_equal(outfeed_stats(outfeed).queued_bytes, 0);
}

static void a_reset_empties_the_feeds_and_leaves_them_open(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[3]");
  value *old = rig_value(shape, NULL, DENSE);
  value *fresh = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, old);
  ferry_infeed *infeed = rig_infeed((ferry_infeed_options){.name = "in", .shape = shape});
  ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){0});
  assert_ok(put_value(infeed, NULL, old));
  assert_ok(write_from(outfeed, buffer));
  assert_ok(ferry_device_reset(rig.device));
  assert_int_equal(infeed_stats(infeed).dropped, 1);
  assert_int_equal(outfeed_stats(outfeed).dropped, 1);
  assert_int_equal(outfeed_stats(outfeed).queued_bytes, 0);

  assert_holds(buffer, old);
  assert_ok(put_value(infeed, NULL, fresh));
  assert_ok(read_into(infeed, buffer));
  assert_holds(buffer, fresh);
}

static void a_closed_feed_drains_and_then_says_why(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[3]");
  value *sent = rig_value(shape, NULL, DENSE);
  value *received = rig_blank(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_infeed *infeed = rig_infeed((ferry_infeed_options){.name = "in", .shape = shape});
  ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){.name = "out"});

  assert_ok(put_value(infeed, NULL, sent));
  ferry_error *reason = ferry_error_create(FERRY_DATA_LOSS, "the disk is gone");
  ferry_infeed_close(infeed, reason);
  ferry_error_destroy(reason);
  assert_fails(put_value(infeed, NULL, sent), FERRY_DATA_LOSS, "'in'", "the disk is gone");
  assert_ok(read_into(infeed, buffer));
  assert_fails(read_into(infeed, buffer), FERRY_DATA_LOSS, "'in'", "the disk is gone");

  assert_ok(write_from(outfeed, buffer));
  ferry_outfeed_close(outfeed, NULL);
  assert_fails(write_from(outfeed, buffer), FERRY_OUT_OF_RANGE, "'out'", "closed");
  assert_ok(ferry_outfeed_get(outfeed, received->views, 1, NULL, FERRY_FOREVER, NULL));
  assert_true(value_matches(sent, received->views));
  assert_fails(ferry_outfeed_get(outfeed, received->views, 1, NULL, FERRY_FOREVER, NULL),
               FERRY_OUT_OF_RANGE, "closed");
}

// One call at one of the four ends, on a feed that cannot serve it.
typedef enum feed_end {
  PUT,
  READ,
  WRITE,
  GET,
  FEED_ENDS,
} feed_end;

typedef struct stuck_call {
  feed_end end;
  ferry_infeed *infeed;
  ferry_outfeed *outfeed;
  ferry_buffer *buffer;
  value *item;
  int64_t timeout_ns;
  ferry_cancel *cancel;
  ferry_error *error;
} stuck_call;

static void *make_call(void *context) {
  stuck_call *self = context;
  const ferry_shape *shape = ferry_buffer_shape(self->buffer);
  const ferry_region *leaves = ferry_buffer_leaves(self->buffer);
  const ferry_view *views = self->item->views;
  int64_t timeout = self->timeout_ns;
  if (self->end == PUT) {
    self->error = ferry_infeed_put(self->infeed, shape, views, 1, timeout, self->cancel);
  } else if (self->end == READ) {
    self->error = ferry_infeed_read(self->infeed, NULL, shape, leaves, 1, timeout, self->cancel);
  } else if (self->end == WRITE) {
    self->error =
        ferry_outfeed_write(self->outfeed, NULL, shape, leaves, 1, 0, timeout, self->cancel);
  } else {
    self->error = ferry_outfeed_get(self->outfeed, views, 1, NULL, timeout, self->cancel);
  }
  return NULL;
}

static stuck_call prepare_stuck_call(feed_end end, int64_t timeout_ns) {
  rig_clear();
  ferry_shape *shape = rig_shape("f32[3]");
  value *item = rig_value(shape, NULL, DENSE);
  stuck_call self = {
      .end = end,
      .infeed = rig_infeed((ferry_infeed_options){.name = "stuck", .capacity_items = 1}),
      .outfeed = rig_outfeed((ferry_outfeed_options){.name = "stuck", .capacity_items = 1}),
      .buffer = rig_buffer_holding(shape, item),
      .item = item,
      .timeout_ns = timeout_ns,
  };
  if (end == PUT || end == WRITE) {
    make_call(&self);
    assert_ok(self.error);
  }
  return self;
}

static void every_wait_times_out_and_is_counted(void **state) {
  (void)state;
  for (feed_end end = PUT; end < FEED_ENDS; end++) {
    stuck_call call = prepare_stuck_call(end, 2 * MILLISECOND_NS);
    make_call(&call);
    assert_fails(call.error, FERRY_DEADLINE_EXCEEDED, "'stuck'", "0.002 s");
    ferry_feed_stats stats = end <= READ ? infeed_stats(call.infeed) : outfeed_stats(call.outfeed);
    bool is_host_end = end == PUT || end == GET;
    assert_int_equal(stats.host_waits, is_host_end);
    assert_int_equal(stats.program_waits, !is_host_end);
    assert_true(stats.host_wait_ns + stats.program_wait_ns >= 2 * MILLISECOND_NS);
    call.timeout_ns = 0;
    make_call(&call);
    assert_fails(call.error, FERRY_DEADLINE_EXCEEDED, "timed out");
  }
}

static void closing_ends_every_wait(void **state) {
  (void)state;
  for (feed_end end = PUT; end < FEED_ENDS; end++) {
    stuck_call call = prepare_stuck_call(end, FERRY_FOREVER);
    pthread_t thread = start_thread(make_call, &call);
    ferry_infeed_close(call.infeed, NULL);
    ferry_outfeed_close(call.outfeed, NULL);
    join_thread(thread);
    assert_fails(call.error, FERRY_OUT_OF_RANGE, "'stuck'", "closed");
  }
}

static void cancelling_ends_every_wait(void **state) {
  (void)state;
  for (feed_end end = PUT; end < FEED_ENDS; end++) {
    stuck_call call = prepare_stuck_call(end, FERRY_FOREVER);
    assert_ok(ferry_cancel_create(&call.cancel));
    pthread_t thread = start_thread(make_call, &call);
    ferry_cancel_trigger(call.cancel, "shutting down");
    join_thread(thread);
    ferry_cancel_destroy(call.cancel);
    assert_fails(call.error, FERRY_CANCELLED, "shutting down");
  }
}

static void a_capturing_stream_is_refused_by_name(void **state) {
  (void)state;
  rig_need_standin();
  stuck_call call = prepare_stuck_call(PUT, 0);
  rig.standin->begin_capture(rig.stream, STANDIN_CAPTURE_THREAD_LOCAL);
  assert_fails(read_into(call.infeed, call.buffer), FERRY_FAILED_PRECONDITION, "captured");
  assert_fails(write_from(call.outfeed, call.buffer), FERRY_FAILED_PRECONDITION, "captured");
  assert_fails(ferry_buffer_upload(call.buffer, rig.stream, call.item->views, 1),
               FERRY_FAILED_PRECONDITION, "captured");
  assert_true(rig.standin->end_capture(rig.stream));
  assert_ok(read_into(call.infeed, call.buffer));
}

DEFINE_GROUP(feeds, RIG_TEST(names_are_unique_while_open),
             RIG_TEST(a_reader_finds_the_last_infeed_to_have_had_a_name),
             RIG_TEST(the_default_pair_keeps_its_items_and_returns_after_a_close),
             RIG_TEST(whole_trees_pass_in_order),
             RIG_TEST(a_run_of_small_items_passes_and_is_still_checked),
             RIG_TEST(a_reset_empties_the_feeds_and_leaves_them_open),
             RIG_TEST(a_closed_feed_drains_and_then_says_why),
             RIG_TEST(every_wait_times_out_and_is_counted), RIG_TEST(closing_ends_every_wait),
             RIG_TEST(cancelling_ends_every_wait), RIG_TEST(a_capturing_stream_is_refused_by_name));
