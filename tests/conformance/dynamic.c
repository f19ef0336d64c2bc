// The sizes that are stored with dynamic arrays.
#include "conformance/rig.h"

static void poke_sizes(ferry_buffer *buffer, size_t leaf, const int32_t *sizes, size_t rank) {
  const ferry_region *region = &ferry_buffer_leaves(buffer)[leaf];
  size_t bytes = rank * sizeof *sizes;
  rig_poke((char *)region->data + region->size_bytes - bytes, sizes, bytes);
}

static void sizes_are_written_and_read_for_a_whole_tree(void **state) {
  (void)state;
  ferry_shape *shape =
      rig_shape("(u8[<=3,<=4]{0,1}, (f32[2], s4[<=7]{0:E(4)}), token[], c128[<=1])");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  const int64_t live[] = {2, 3, 2, 5, 0};
  assert_ok(ferry_buffer_write_sizes(buffer, rig.stream, live, 5));
  int64_t actual[5];
  assert_ok(ferry_buffer_read_sizes(buffer, rig.stream, actual, 5));
  assert_memory_equal(actual, live, sizeof live);

  ferry_shape *found = NULL;
  assert_ok(ferry_buffer_read_shape(buffer, NULL, &found));
  assert_true(ferry_shape_equal(
      found, rig_shape("(u8[2,3]{0,1}, (f32[2], s4[5]{0:E(4)}), token[], c128[0])")));
  ferry_shape_release(found);

  assert_ok(ferry_buffer_write_sizes(buffer, NULL, sent->dims, 5));
  assert_holds(buffer, sent);
}

static void the_highest_rank_has_its_sizes_read(void **state) {
  (void)state;
  char text[512] = "u8[<=3";
  size_t length = strlen(text);
  for (int axis = 1; axis < FERRY_MAX_RANK; axis++) {
    length += (size_t)snprintf(text + length, sizeof text - length, ",<=1");
  }
  text[length] = ']';
  ferry_shape *shape = rig_shape(text);
  value *sent = rig_value(shape, NULL, STRIDED);
  assert_holds(rig_buffer_holding(shape, sent), sent);
  assert_int_equal(rig_pinned_stats().fallbacks, 0);
}

static void any_number_of_leaves_take_one_wait(void **state) {
  (void)state;
  for (size_t count = 1; count <= 4096; count *= 16) {
    ferry_shape *shape = rig_repeat("f32[<=100,3]", count);
    int64_t *live = rig_memory(2 * count * sizeof *live);
    for (size_t i = 0; i < count; i++) {
      live[2 * i] = (int64_t)(i % 101);
      live[2 * i + 1] = 3;
    }
    ferry_buffer *buffer = rig_buffer(shape);
    assert_ok(ferry_buffer_write_sizes(buffer, NULL, live, 2 * count));
    int64_t *actual = rig_memory(2 * count * sizeof *live);
    rig_count_from_here();
    assert_ok(ferry_buffer_read_sizes(buffer, rig.stream, actual, 2 * count));
    assert_counted(host_waits, 1);
    assert_counted(pageable_copies, 0);
    size_t batches = (count - 1) / STANDIN_LARGEST_BATCH + 1;
    assert_counted(copy_submissions, rig.standin->personality().has_batch_copy ? batches : count);
    assert_memory_equal(actual, live, 2 * count * sizeof *live);
  }
}

static void a_small_result_comes_back_in_one_wait(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("(f32[<=1000,3], s32[<=10], u8[5])");
  value *sent = rig_value(shape, (const int64_t[]){17, 3, 4, 5}, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  rig_count_from_here();
  assert_holds(buffer, sent);
  assert_counted(host_waits, 1);
}

static void only_the_live_bytes_of_a_large_result_cross(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[<=300000,3]");
  value *sent = rig_value(shape, (const int64_t[]){10, 3}, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  rig_count_from_here();
  assert_ok(ferry_buffer_upload(buffer, NULL, sent->views, 1));
  assert_holds(buffer, sent);
  assert_counted(bytes[STANDIN_HOST_TO_DEVICE], 120 + 8);
  assert_counted(bytes[STANDIN_DEVICE_TO_HOST], 120 + 8);
}

static void padding_never_shows(void **state) {
  (void)state;
  static const struct {
    const char *shape;
    int32_t device[14];
    int64_t live[2];
  } cases[] = {
      {"s32[<=6,2]{1,0}", {1, 2, 3, 4, 5, 6, -1, -1, -1, -1, -1, -1, 3, 2}, {3, 2}},
      {"s32[<=6,2]{0,1}", {1, 3, 5, 2, 4, 6, -1, -1, -1, -1, -1, -1, 3, 2}, {3, 2}},
      {"s32[2,<=6]{1,0}", {1, 2, 3, 4, 5, 6, -1, -1, -1, -1, -1, -1, 2, 3}, {2, 3}},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    ferry_shape *shape = rig_shape(cases[i].shape);
    ferry_buffer *buffer = rig_buffer(shape);
    rig_poke(ferry_buffer_leaves(buffer)->data, cases[i].device, sizeof cases[i].device);
    value *expected = rig_blank(shape, cases[i].live, DENSE);
    memcpy(expected->memory[0], (const int32_t[]){1, 2, 3, 4, 5, 6}, expected->memory_bytes[0]);
    assert_holds(buffer, expected);
  }
}

static void check_impossible_sizes(const char *text, int32_t bound) {
  const struct {
    int32_t sizes[2];
    const char *cause;
  } cases[] = {
      {{-1, 3}, "is -1, which is negative"},
      {{INT32_MIN, 3}, "negative"},
      {{bound + 1, 3}, "above its bound"},
      {{INT32_MAX, 3}, "above its bound"},
      {{1, 2}, "static"},
      {{1, 4}, "static"},
  };
  ferry_shape *shape = rig_shape(text);
  value *sent = rig_value(shape, (const int64_t[]){4, 1, 3}, DENSE);
  value *received = rig_blank(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  ferry_outfeed *feed = rig_outfeed((ferry_outfeed_options){.capacity_items = 1});
  assert_ok(ferry_outfeed_reserve(feed, shape));
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    poke_sizes(buffer, 1, cases[i].sizes, 2);
    int64_t live[3] = {0};
    assert_fails(ferry_buffer_read_sizes(buffer, NULL, live, 3), FERRY_INVALID_ARGUMENT, "leaf 1",
                 cases[i].cause);
    assert_fails(ferry_buffer_download(buffer, rig.stream, received->views, 2, live),
                 FERRY_INVALID_ARGUMENT, cases[i].cause);
    assert_ok(write_from(feed, buffer));
    assert_fails(ferry_outfeed_get(feed, received->views, 2, live, FERRY_FOREVER, NULL),
                 FERRY_INVALID_ARGUMENT, cases[i].cause);
    assert_memory_equal(live, ((const int64_t[3]){0}), sizeof live);
    assert_fails(ferry_buffer_write_sizes(
                     buffer, NULL, (const int64_t[]){4, cases[i].sizes[0], cases[i].sizes[1]}, 3),
                 FERRY_INVALID_ARGUMENT, cases[i].cause);
  }
  assert_true(value_is_untouched(received));

  poke_sizes(buffer, 1, (const int32_t[]){1, 3}, 2);
  assert_ok(write_from(feed, buffer));
  assert_ok(ferry_outfeed_get(feed, received->views, 2, NULL, FERRY_FOREVER, NULL));
  assert_true(value_matches(sent, received->views));
}

static void impossible_sizes_are_errors_that_write_nothing(void **state) {
  (void)state;
  check_impossible_sizes("(u8[4], f32[<=5,3])", 5);
  check_impossible_sizes("(u8[4], f32[<=50000,3])", 50000);
}

static void a_result_larger_than_its_room_writes_nothing(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[<=10]");
  value *sent = rig_value(shape, (const int64_t[]){6}, DENSE);
  value *received = rig_blank(shape, (const int64_t[]){5}, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  completion done = {0};
  ferry_event *event = NULL;
  assert_ok(ferry_buffer_download_async(buffer, NULL, received->views, 1, NULL, note_completion,
                                        &done, &event));
  assert_fails(ferry_event_wait(event, FERRY_FOREVER, NULL), FERRY_INVALID_ARGUMENT, "f32[6]",
               "f32[5]");
  ferry_event_release(event);
  assert_int_equal(done.code, FERRY_INVALID_ARGUMENT);
  assert_true(value_is_untouched(received));
}

DEFINE_GROUP(dynamic, RIG_TEST(sizes_are_written_and_read_for_a_whole_tree),
             RIG_TEST(the_highest_rank_has_its_sizes_read),
             RIG_TEST(any_number_of_leaves_take_one_wait),
             RIG_TEST(a_small_result_comes_back_in_one_wait),
             RIG_TEST(only_the_live_bytes_of_a_large_result_cross), RIG_TEST(padding_never_shows),
             RIG_TEST(impossible_sizes_are_errors_that_write_nothing),
             RIG_TEST(a_result_larger_than_its_room_writes_nothing));
