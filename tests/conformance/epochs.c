// An infeed's marks and tags, and starting it afresh.
#include <sched.h>

#include "conformance/rig.h"

// They take the fast path, a page of their own and, on a GPU, an upload.
static const char *const shapes[] = {"f32[3]", "u8[65536]", "u8[1048576]"};

static ferry_error *try_read_into(ferry_infeed *feed, ferry_buffer *buffer, int64_t timeout_ns) {
  return ferry_infeed_try_read(feed, rig.stream, ferry_buffer_shape(buffer),
                               ferry_buffer_leaves(buffer), 1, timeout_ns, NULL);
}

static ferry_error *put_tagged(ferry_infeed *feed, ferry_infeed_item item) {
  item.struct_size = sizeof item;
  item.count = 1;
  return ferry_infeed_put_item(feed, &item, FERRY_FOREVER, NULL);
}

static void marks_keep_their_place_and_take_no_capacity(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(shapes); i++) {
    ferry_shape *shape = rig_shape(shapes[i]);
    value *sent[] = {rig_value(shape, NULL, DENSE), rig_value(shape, NULL, DENSE)};
    ferry_buffer *buffer = rig_buffer(shape);
    ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 2});
    for (size_t item = 0; item < 2; item++) {
      assert_ok(ferry_infeed_put(feed, NULL, sent[item]->views, 1, 0, NULL));
      assert_ok(ferry_infeed_end_epoch(feed));
      assert_ok(ferry_infeed_end_epoch(feed));
    }
    ferry_infeed_close(feed, NULL);
    assert_fails(ferry_infeed_end_epoch(feed), FERRY_OUT_OF_RANGE, "ending an epoch", "closed");
    ferry_feed_stats stats = infeed_stats(feed);
    assert_int_equal(stats.written, 2);
    assert_int_equal(stats.queued_items, 2);
    assert_int_equal(stats.queued_marks, 4);

    assert_ok(try_read_into(feed, buffer, 0));
    assert_holds(buffer, sent[0]);
    assert_ok(read_into(feed, buffer));
    assert_fails(try_read_into(feed, buffer, 0), FERRY_OUT_OF_RANGE, "an epoch has ended");
    assert_fails(try_read_into(feed, buffer, 0), FERRY_OUT_OF_RANGE, "an epoch has ended");
    assert_fails(try_read_into(feed, buffer, 0), FERRY_OUT_OF_RANGE, "closed");
    assert_holds(buffer, sent[1]);
    stats = infeed_stats(feed);
    assert_int_equal(stats.read, 2);
    assert_int_equal(stats.queued_marks + stats.queued_items + stats.dropped, 0);
  }
}

static void *end_epoch_once_awaited(void *feed) {
  while (infeed_stats(feed).program_waits == 0) {
    sched_yield();
  }
  return ferry_infeed_end_epoch(feed);
}

static void a_mark_wakes_a_waiting_read(void **state) {
  (void)state;
  ferry_buffer *buffer = rig_buffer(rig_shape("f32[3]"));
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){0});
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, end_epoch_once_awaited, feed), 0);
  assert_fails(try_read_into(feed, buffer, FERRY_FOREVER), FERRY_OUT_OF_RANGE, "epoch");
  void *error;
  assert_int_equal(pthread_join(thread, &error), 0);
  assert_ok(error);
  assert_fails(try_read_into(feed, buffer, 0), FERRY_DEADLINE_EXCEEDED, "");
  assert_ok(ferry_infeed_end_epoch(feed)); // The feed's release frees this one.
}

static void the_stats_give_the_tag_of_the_last_tagged_item_read(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(shapes); i++) {
    ferry_shape *shape = rig_shape(shapes[i]);
    value *sent = rig_value(shape, NULL, DENSE);
    const ferry_region *regions = ferry_buffer_leaves(rig_buffer_holding(shape, sent));
    ferry_buffer *buffer = rig_buffer(shape);
    ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 8});
    completion lent = {0};
    const ferry_infeed_item items[] = {
        {.views = sent->views, .tag = 1},
        {.views = sent->views, .tag = 2},
        {.views = sent->views},
        {.views = sent->views, .done = note_completion, .context = &lent, .tag = 3},
        {.regions = regions, .stream = rig.stream, .tag = 7},
        {.views = sent->views, .tag = 8},
    };
    for (size_t item = 0; item < COUNT_OF(items); item++) {
      assert_ok(put_tagged(feed, items[item]));
    }
    assert_fails(read_into(feed, rig_buffer(rig_shape("s8[]"))), FERRY_INVALID_ARGUMENT, "s8[]");
    static const uint64_t tags[] = {0, 1, 2, 2, 3};
    for (size_t read = 0; read < COUNT_OF(tags); read++) {
      assert_int_equal(infeed_stats(feed).greatest_tag_read, tags[read]);
      assert_ok(read_into(feed, buffer));
      assert_holds(buffer, sent);
    }
    await_completion(&lent);
    assert_int_equal(ferry_infeed_clear(feed), 1);
    assert_int_equal(infeed_stats(feed).greatest_tag_read, 7);
    assert_fails(put_tagged(feed, (ferry_infeed_item){.views = sent->views, .regions = regions}),
                 FERRY_INVALID_ARGUMENT, "either views");
  }
}

static void clear_drops_items_and_marks_and_leaves_the_feed_open(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(shapes); i++) {
    ferry_shape *shape = rig_shape(shapes[i]);
    value *old = rig_value(shape, NULL, DENSE);
    value *fresh = rig_value(shape, NULL, DENSE);
    ferry_buffer *buffer = rig_buffer(shape);
    ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 3});
    completion lent = {0};
    assert_ok(put_value(feed, NULL, old));
    assert_ok(put_value(feed, NULL, old));
    assert_ok(read_into(feed, buffer)); // What follows is on the queue's other list.
    assert_ok(ferry_infeed_end_epoch(feed));
    assert_ok(ferry_infeed_lend(feed, NULL, old->views, 1, note_completion, &lent, 0, NULL));

    assert_int_equal(ferry_infeed_clear(feed), 2);
    await_completion(&lent);
    ferry_feed_stats stats = infeed_stats(feed);
    assert_int_equal(stats.dropped, 2);
    assert_int_equal(stats.queued_items + stats.queued_bytes + stats.queued_marks, 0);
    assert_ok(put_value(feed, NULL, fresh));
    assert_ok(try_read_into(feed, buffer, 0));
    assert_holds(buffer, fresh);
  }
  assert_int_equal(ferry_infeed_clear(NULL), 0);
}

static void reopen_undoes_a_close_but_not_a_cancel(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[3]");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.name = "in", .shape = shape});
  assert_ok(ferry_infeed_reopen(feed));
  static const char *const reasons[] = {"first", NULL, "second"};
  for (size_t i = 0; i < COUNT_OF(reasons); i++) {
    ferry_error *reason = reasons[i] ? ferry_error_create(FERRY_ABORTED, reasons[i]) : NULL;
    ferry_infeed_close(feed, reason);
    ferry_error_destroy(reason);
    assert_fails(read_into(feed, buffer), reasons[i] ? FERRY_ABORTED : FERRY_OUT_OF_RANGE,
                 reasons[i] ? reasons[i] : "closed");
    assert_ok(ferry_infeed_reopen(feed));
    assert_fails(try_read_into(feed, buffer, 0), FERRY_DEADLINE_EXCEEDED, "");
    assert_ok(put_value(feed, NULL, sent));
    assert_ok(read_into(feed, buffer));
  }
  ferry_infeed *found;
  assert_fails(ferry_infeed_find(rig.device, "in", &found), FERRY_NOT_FOUND, "'in'");
  ferry_infeed_cancel(feed, "enough");
  assert_fails(ferry_infeed_reopen(feed), FERRY_CANCELLED, "reopening", "enough");
  assert_true(infeed_stats(feed).closed);
}

DEFINE_GROUP(epochs, RIG_TEST(marks_keep_their_place_and_take_no_capacity),
             RIG_TEST(a_mark_wakes_a_waiting_read),
             RIG_TEST(the_stats_give_the_tag_of_the_last_tagged_item_read),
             RIG_TEST(clear_drops_items_and_marks_and_leaves_the_feed_open),
             RIG_TEST(reopen_undoes_a_close_but_not_a_cancel));
