// Arguments that must be refused with the cause, and the limits on both sides.
#include "conformance/rig.h"

#define assert_invalid(call, ...) assert_fails(call, FERRY_INVALID_ARGUMENT, __VA_ARGS__)

static void null_arguments_are_named(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[3]");
  ferry_buffer *buffer = NULL;
  ferry_block *block = NULL;
  ferry_message *message = NULL;
  assert_invalid(ferry_manager_get(rig.platform, NULL), "out_manager is null");
  assert_invalid(ferry_pinned_acquire(NULL, 1, &block), "manager is null");
  assert_invalid(ferry_buffer_allocate(NULL, shape, NULL, &buffer), "device is null");
  assert_invalid(ferry_buffer_allocate(rig.device, NULL, NULL, &buffer), "shape is null");
  assert_invalid(ferry_buffer_upload(NULL, NULL, NULL, 0), "buffer is null");
  assert_invalid(ferry_buffer_download(NULL, NULL, NULL, 0, NULL), "buffer is null");
  assert_invalid(ferry_buffer_upload(rig_buffer(shape), NULL, NULL, 1), "0 leaves, not 1");
  assert_invalid(ferry_buffer_read_sizes(rig_buffer(shape), NULL, NULL, 1), "list of sizes");
  assert_invalid(ferry_event_wait(NULL, 0, NULL), "event is null");
  assert_invalid(ferry_infeed_put(NULL, shape, NULL, 0, 0, NULL), "feed is null");
  assert_invalid(
      ferry_outfeed_take(rig_outfeed((ferry_outfeed_options){0}), 1, 0, NULL, &message, NULL),
      "out_count is null");
  assert_invalid(ferry_stream_synchronize(rig.device, NULL), "stream is null");
}

static void options_are_checked(void **state) {
  (void)state;
  ferry_manager *manager = NULL;
  ferry_outfeed *feed = NULL;
  assert_invalid(ferry_manager_get((ferry_platform)9, &manager), "9 is not a platform");
  assert_invalid(ferry_manager_create(rig.platform, &(ferry_manager_options){0}, &manager),
                 "struct_size");
  ferry_manager_options order = {.struct_size = sizeof order, .subbyte_order = 2};
  assert_invalid(ferry_manager_create(rig.platform, &order, &manager), "subbyte_order is 2");
  ferry_outfeed_options policy = {.struct_size = sizeof policy, .when_full = 3};
  assert_invalid(ferry_outfeed_create(rig.device, &policy, &feed), "when_full is 3");
  ferry_allocator allocator = {.struct_size = sizeof allocator};
  ferry_buffer *buffer = NULL;
  assert_invalid(ferry_buffer_allocate(rig.device, rig_shape("u8[]"), &allocator, &buffer),
                 "ferry_allocator.allocate is null");
  ferry_channels_options no_site = {.struct_size = sizeof no_site};
  ferry_channels *channels = NULL;
  assert_invalid(ferry_channels_create(rig.device, &no_site, &channels),
                 "ferry_channels_options.site is null");
  feed = rig_outfeed((ferry_outfeed_options){0});
  assert_invalid(ferry_outfeed_get(feed, NULL, 0, NULL, -2, NULL), "timeout is -2");
}

static void null_and_short_device_memory_is_refused_everywhere(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[<=4]");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *whole = rig_buffer(shape);
  void *data = ferry_buffer_leaves(whole)->data;
  ferry_infeed *infeed = rig_infeed((ferry_infeed_options){.shape = shape});
  ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){0});
  assert_ok(put_value(infeed, NULL, sent));
  const struct {
    ferry_region region;
    size_t count;
    const char *cause;
  } cases[] = {
      {{NULL, 20, NULL}, 1, "is null"},
      {{data, 16, NULL}, 1, "has 16 bytes but needs 20 with its stored sizes"},
      {{data, 19, NULL}, 1, "has 19 bytes"},
      {{data, 20, NULL}, 0, "0 device regions"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const ferry_region *region = &cases[i].region;
    size_t count = cases[i].count;
    ferry_buffer *buffer = NULL;
    assert_invalid(ferry_buffer_wrap(rig.device, shape, region, count, NULL, &buffer),
                   cases[i].cause);
    assert_invalid(ferry_infeed_read(infeed, NULL, shape, region, count, 0, NULL), cases[i].cause);
    assert_invalid(ferry_outfeed_write(outfeed, NULL, shape, region, count, 0, 0, NULL),
                   cases[i].cause);
  }
  assert_int_equal(outfeed_stats(outfeed).written, 0);
  assert_ok(read_into(infeed, whole));
  assert_holds(whole, sent);
}

static void short_index_tables_are_refused(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("(f32[], f32[])");
  ferry_buffer *whole = rig_buffer(shape);
  ferry_region table = {ferry_buffer_tables(whole)->data, 15, NULL};
  ferry_wrap_options options = {sizeof options, .tables = &table, .table_count = 1};
  ferry_buffer *buffer = NULL;
  assert_invalid(
      ferry_buffer_wrap(rig.device, shape, ferry_buffer_leaves(whole), 2, &options, &buffer),
      "has 15 bytes but needs 16");
}

static void a_bad_view_moves_no_byte(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("(u8[3], f32[2,3])");
  value *kept = rig_value(shape, NULL, DENSE);
  value *other = rig_blank(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, kept);
  void *data = other->views[1].data;
  const int64_t *dims = other->views[1].dims;
  const struct {
    ferry_view view;
    const char *cause;
  } cases[] = {
      {{data, FERRY_TYPE_S32, 2, dims, NULL}, "s32[2,3]"},
      {{data, 99, 2, dims, NULL}, "another element type"},
      {{data, FERRY_TYPE_F32, 1, dims, NULL}, "another rank"},
      {{data, FERRY_TYPE_F32, 2, (const int64_t[]){3, 2}, NULL}, "f32[3,2]"},
      {{data, FERRY_TYPE_F32, 2, (const int64_t[]){2, -3}, NULL}, "negative"},
      {{data, FERRY_TYPE_F32, 2, NULL, NULL}, "null dims"},
      {{NULL, FERRY_TYPE_F32, 2, dims, NULL}, "null data"},
      {{data, FERRY_TYPE_F32, 2, dims, (const int64_t[]){INT64_MIN, 4}}, "overflow"},
  };
  completion never = {0};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    ferry_view views[] = {other->views[0], cases[i].view};
    assert_invalid(ferry_buffer_upload(buffer, NULL, views, 2), "leaf 1", cases[i].cause);
    assert_invalid(ferry_buffer_download(buffer, NULL, views, 2, NULL), cases[i].cause);
    assert_invalid(ferry_buffer_upload_async(buffer, NULL, views, 2, note_completion, &never, NULL),
                   cases[i].cause);
  }
  ferry_view aliased[] = {other->views[0],
                          {data, FERRY_TYPE_F32, 2, dims, (const int64_t[]){0, 4}}};
  assert_invalid(ferry_buffer_download(buffer, NULL, aliased, 2, NULL), "zero stride");
  assert_invalid(ferry_buffer_upload(buffer, NULL, other->views, 1), "1 leaves, not 2");
  assert_holds(buffer, kept);
  assert_true(value_is_untouched(other));
  assert_int_equal(never.calls, 0);
}

static void a_buffer_beyond_the_devices_memory_is_an_error(void **state) {
  (void)state;
  static const char *const shapes[] = {
      "u8[9223372036854775807]",
      "(u8[4611686018427387904], u8[4611686018427387903])",
      "f32[<=2147483647,2147483]",
  };
  for (size_t i = 0; i < COUNT_OF(shapes); i++) {
    ferry_buffer *buffer = NULL;
    assert_fails(ferry_buffer_allocate(rig.device, rig_shape(shapes[i]), NULL, &buffer),
                 FERRY_RESOURCE_EXHAUSTED, "allocating");
  }
}

static void sizes_that_cannot_be_stored_are_refused(void **state) {
  (void)state;
  ferry_shape *widest = rig_shape("u8[<=0,2147483647]");
  value *empty = rig_value(widest, NULL, DENSE);
  assert_holds(rig_buffer_holding(widest, empty), empty);
  ferry_buffer *buffer = NULL;
  assert_invalid(ferry_buffer_allocate(rig.device, rig_shape("u8[<=0,2147483648]"), NULL, &buffer),
                 "limit of 2147483647");
}

static void names_have_a_limit(void **state) {
  (void)state;
  char name[FERRY_MAX_NAME_BYTES + 2] = "";
  ferry_infeed_options options = {.struct_size = sizeof options, .name = name};
  ferry_infeed *feed = NULL;
  assert_invalid(ferry_infeed_create(rig.device, &options, &feed), "empty");
  memset(name, 'n', FERRY_MAX_NAME_BYTES);
  rig_infeed(options);
  assert_ok(ferry_infeed_find(rig.device, name, &feed));
  ferry_infeed_release(feed);
  name[FERRY_MAX_NAME_BYTES] = 'n';
  assert_invalid(ferry_infeed_create(rig.device, &options, &feed), "limit of 255");
  assert_invalid(ferry_infeed_find(rig.device, name, &feed), "limit of 255");
}

static void the_deepest_tuple_is_transferred(void **state) {
  (void)state;
  char text[2 * FERRY_MAX_TUPLE_DEPTH + sizeof "f32[<=2]"] = "";
  memset(text, '(', FERRY_MAX_TUPLE_DEPTH);
  memset(stpcpy(text + FERRY_MAX_TUPLE_DEPTH, "f32[<=2]"), ')', FERRY_MAX_TUPLE_DEPTH);
  ferry_shape *shape = rig_shape(text);
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  assert_holds(buffer, sent);
  void *entry = NULL;
  rig_peek(&entry, ferry_buffer_tables(buffer)[FERRY_MAX_TUPLE_DEPTH - 1].data, sizeof entry);
  assert_ptr_equal(entry, ferry_buffer_leaves(buffer)->data);
}

DEFINE_GROUP(bad_input, RIG_TEST(null_arguments_are_named), RIG_TEST(options_are_checked),
             RIG_TEST(null_and_short_device_memory_is_refused_everywhere),
             RIG_TEST(short_index_tables_are_refused), RIG_TEST(a_bad_view_moves_no_byte),
             RIG_TEST(a_buffer_beyond_the_devices_memory_is_an_error),
             RIG_TEST(sizes_that_cannot_be_stored_are_refused), RIG_TEST(names_have_a_limit),
             RIG_TEST(the_deepest_tuple_is_transferred));
