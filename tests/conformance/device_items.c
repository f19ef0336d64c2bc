// Values that enter an infeed from the device's own memory.
#include "conformance/rig.h"

static ferry_error *put_buffer(ferry_infeed *feed, ferry_stream *stream, ferry_buffer *buffer,
                               int64_t timeout_ns) {
  const ferry_shape *shape = ferry_buffer_shape(buffer);
  return ferry_infeed_put_from_device(feed, stream, shape, ferry_buffer_leaves(buffer),
                                      ferry_shape_leaf_count(shape), timeout_ns, NULL);
}

static void upload(ferry_buffer *buffer, const value *contents) {
  assert_ok(ferry_buffer_upload(buffer, rig.stream, contents->views, contents->count));
}

static void check_round_trip(const char *text, const int64_t *live, bool is_padded,
                             ferry_stream *stream) {
  ferry_shape *shape = rig_shape(text);
  ferry_buffer *source = is_padded ? rig_padded_buffer(shape) : rig_buffer(shape);
  ferry_buffer *target = is_padded ? rig_padded_buffer(shape) : rig_buffer(shape);
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.capacity_items = 2, .padded = is_padded});
  value *sent = rig_value(shape, live, DENSE);
  upload(source, sent);

  rig_count_from_here();
  assert_ok(put_buffer(feed, stream, source, FERRY_FOREVER));
  assert_counted(bytes[STANDIN_HOST_TO_DEVICE], 0);
  assert_counted(bytes[STANDIN_DEVICE_TO_HOST], 0);
  upload(source, rig_value(shape, live, DENSE)); // The item is a copy.

  rig_count_from_here();
  assert_ok(read_into(feed, target));
  assert_counted(bytes[STANDIN_HOST_TO_DEVICE], 0);
  assert_counted(bytes[STANDIN_DEVICE_TO_HOST], 0);
  assert_holds(target, sent);
}

static void no_byte_crosses_the_link(void **state) {
  (void)state;
  ferry_stream *streams[] = {rig.stream, NULL};
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    check_round_trip("f32[1024]", NULL, false, streams[i]);
    check_round_trip("(u8[600000], s32[], f32[0], f32[3,5]{0,1})", NULL, false, streams[i]);
    check_round_trip("(f32[<=9,<=4], s32[])", (const int64_t[]){5, 3}, false, streams[i]);
    check_round_trip("(f32[<=9,<=4], s32[])", (const int64_t[]){5, 3}, true, streams[i]);
    check_round_trip("()", NULL, false, streams[i]);
  }
}

static void an_item_keeps_its_place_until_its_copy_has_run(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("s32[100]");
  value *first = rig_value(shape, NULL, DENSE);
  value *second = rig_value(shape, NULL, DENSE);
  ferry_buffer *source = rig_buffer_holding(shape, first);
  ferry_buffer *target = rig_buffer(shape);
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.capacity_items = 2});
  assert_ok(
      put_buffer(feed, rig.stream, source, FERRY_FOREVER)); // Memory is taken before the stall.
  assert_ok(read_into(feed, target));
  assert_holds(target, first);

  rig_stall();
  assert_ok(put_buffer(feed, rig.stream, source, FERRY_FOREVER));
  assert_ok(put_value(feed, shape, second));
  assert_fails(put_buffer(feed, rig.stream, source, 0), FERRY_DEADLINE_EXCEEDED, "timed out");
  assert_fails(ferry_infeed_read(feed, NULL, shape, ferry_buffer_leaves(target), 1, 0, NULL),
               FERRY_DEADLINE_EXCEEDED, "timed out");
  ferry_infeed_close(feed, NULL);
  rig_resume();
  assert_ok(read_into(feed, target));
  assert_holds(target, first);
  assert_ok(read_into(feed, target));
  assert_holds(target, second);
  assert_fails(read_into(feed, target), FERRY_OUT_OF_RANGE, "closed");
}

static void a_wrong_item_is_refused_and_nothing_is_put(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[<=8]");
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 2});
  assert_fails(put_buffer(feed, NULL, rig_buffer(rig_shape("f32[8]")), 0), FERRY_INVALID_ARGUMENT,
               "but the feed takes f32[<=8]");
  assert_fails(put_buffer(feed, NULL, rig_padded_buffer(shape), 0), FERRY_INVALID_ARGUMENT,
               "was made to hold it compacted");
  ferry_region cut_short = *ferry_buffer_leaves(rig_buffer(shape));
  cut_short.size_bytes = 8;
  assert_fails(ferry_infeed_put_from_device(feed, NULL, NULL, &cut_short, 1, 0, NULL),
               FERRY_INVALID_ARGUMENT, "8 bytes");
  assert_int_equal(infeed_stats(feed).written, 0);
}

DEFINE_GROUP(device_items, RIG_TEST(no_byte_crosses_the_link),
             RIG_TEST(an_item_keeps_its_place_until_its_copy_has_run),
             RIG_TEST(a_wrong_item_is_refused_and_nothing_is_put));
