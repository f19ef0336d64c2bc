// The pinned pool, as its users and the driver see it.
#include "conformance/rig.h"

static ferry_block *acquire(size_t bytes) {
  ferry_block *block = NULL;
  assert_ok(ferry_pinned_acquire(rig.manager, bytes, &block));
  assert_true(ferry_block_size(block) >= bytes);
  assert_int_equal((uintptr_t)ferry_block_data(block) % 64, 0);
  return block;
}

// The host platform locks its memory, and an ordinary user may lock very little.
static void need_pinnable(size_t bytes) {
  ferry_error *error = ferry_pinned_reserve(rig.manager, bytes);
  bool is_refused = error != NULL && rig.platform == FERRY_PLATFORM_HOST;
  if (is_refused) {
    print_message("%s\n", ferry_error_message(error));
    ferry_error_destroy(error);
    skip();
  }
  assert_ok(error);
  assert_ok(ferry_manager_trim(rig.manager));
}

static void waste_is_at_most_an_eighth(void **state) {
  (void)state;
  for (size_t bytes = 4 * KIB + 1; bytes <= 64 * MIB + 1; bytes = 2 * bytes - 1) {
    ferry_block *block = acquire(bytes);
    assert_in_range(ferry_block_size(block), bytes, bytes + bytes / 8);
    assert_in_range(rig_pinned_stats().in_use_bytes, 0, bytes + bytes / 8);
    ferry_block_release(block);
    assert_ok(ferry_manager_trim(rig.manager));
  }
}

static void the_pool_stays_under_its_cap_and_trims_to_nothing(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 256 * MIB});
  ferry_block *held[64] = {0};
  for (int i = 0; i < 10000; i++) {
    size_t slot = random_below(&rig.random, COUNT_OF(held));
    size_t most = (size_t)64 << random_below(&rig.random, i % 16 == 0 ? 20 : 14);
    ferry_block_release(held[slot]);
    held[slot] = acquire(1 + random_below(&rig.random, most));
  }
  for (size_t slot = 0; slot < COUNT_OF(held); slot++) {
    ferry_block_release(held[slot]);
  }
  assert_ok(ferry_manager_trim(rig.manager));
  ferry_pinned_stats stats = rig_pinned_stats();
  assert_int_equal(stats.limit_bytes, 256 * MIB);
  assert_in_range(stats.peak_reserved_bytes, 1, 256 * MIB);
  assert_int_equal(stats.acquisitions, 10000);
  assert_int_equal(stats.in_use_bytes, 0);
  assert_int_equal(stats.reserved_bytes, 0);
}

static void a_reserve_spares_later_growth(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 6 * MIB});
  need_pinnable(5 * MIB);
  assert_ok(ferry_pinned_reserve(rig.manager, 5 * MIB));
  uint64_t allocations = rig_pinned_stats().driver_allocations;
  ferry_block *block = acquire(5 * MIB);
  assert_true(ferry_block_is_pinned(block));
  ferry_block_release(block);
  assert_int_equal(rig_pinned_stats().driver_allocations, allocations);
  assert_fails(ferry_pinned_reserve(rig.manager, 7 * MIB), FERRY_RESOURCE_EXHAUSTED, "limit");
}

static void check_fallback(void) {
  ferry_shape *shape = rig_shape("(f32[<=100000], u8[3])");
  value *sent = rig_value(shape, (const int64_t[]){90000, 3}, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  assert_holds(buffer, sent);

  ferry_infeed *infeed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 2});
  ferry_outfeed *outfeed = rig_outfeed((ferry_outfeed_options){.capacity_items = 2});
  assert_ok(put_value(infeed, NULL, sent));
  assert_ok(read_into(infeed, buffer));
  assert_ok(write_from(outfeed, buffer));
  ferry_message *message = take_one(outfeed);
  assert_true(value_matches(sent, ferry_message_leaves(message)));
  ferry_message_release(message);

  assert_true(rig_pinned_stats().fallbacks >= 2);
  assert_int_equal(rig.log.count, rig.platform == FERRY_PLATFORM_HOST ? 0 : 1);
}

static void an_exhausted_pool_falls_back_and_warns_once(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = MIB});
  ferry_block *all = acquire(MIB);
  ferry_block *extra = acquire(1);
  assert_false(ferry_block_is_pinned(extra));
  check_fallback();
  ferry_block_release(extra);
  ferry_block_release(all);
}

static void refuse_pinning(void) {
  standin_settings settings = rig.standin->settings();
  settings.fail_pinning = true;
  rig.standin->configure(&settings);
}

static void refused_pinning_falls_back_and_warns_once(void **state) {
  (void)state;
  rig_need_standin();
  refuse_pinning();
  check_fallback();
  assert_contains(rig.log.last, "unpinned");
}

static void strict_pinning_fails_at_the_cap(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = MIB, .strict_pinning = 1});
  ferry_block *all = acquire(MIB);
  ferry_shape *shape = rig_shape("f32[100]");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  assert_fails(ferry_buffer_upload_async(buffer, rig.stream, sent->views, 1, NULL, NULL, NULL),
               FERRY_RESOURCE_EXHAUSTED, "pinned memory", "limit");
  if (rig.platform != FERRY_PLATFORM_HOST) { // There a blocking transfer needs no staging.
    assert_fails(ferry_buffer_upload(buffer, rig.stream, sent->views, 1), FERRY_RESOURCE_EXHAUSTED,
                 "pinned memory", "limit");
  }
  ferry_block_release(all);
  assert_ok(ferry_buffer_upload(buffer, rig.stream, sent->views, 1));
  assert_holds(buffer, sent);
  assert_int_equal(rig_pinned_stats().fallbacks, 0);
}

static void strict_pinning_fails_when_the_driver_refuses(void **state) {
  (void)state;
  rig_need_standin();
  rig_restart((ferry_manager_options){.strict_pinning = 1});
  refuse_pinning();
  ferry_block *block = NULL;
  assert_fails(ferry_pinned_acquire(rig.manager, 1, &block), FERRY_RESOURCE_EXHAUSTED, "failed");
  assert_int_equal(rig.log.count, 0);
}

static void steady_state_allocates_nothing(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("(f32[<=16], s32[])");
  value *sent = rig_value(shape, NULL, DENSE);
  value *received = rig_blank(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer_holding(shape, sent);
  assert_holds(buffer, sent);
  uint64_t allocations = rig_pinned_stats().driver_allocations;
  rig_count_from_here();
  for (int i = 0; i < 5000; i++) {
    assert_ok(ferry_buffer_upload(buffer, NULL, sent->views, 2));
    assert_ok(ferry_buffer_download(buffer, rig.stream, received->views, 2, NULL));
  }
  assert_int_equal(rig_pinned_stats().driver_allocations, allocations);
  assert_counted(pinned_allocations, 0);
  assert_counted(device_allocations, 0);
  assert_counted(events_created, 0);
  assert_counted(streams_created, 0);
  assert_counted(pageable_copies, 0);
}

static void a_released_block_waits_for_its_copy(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("u8[65536]");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_block *block = acquire(64 * KIB);
  ferry_view view = sent->views[0];
  view.data = memcpy(ferry_block_data(block), view.data, 64 * KIB);

  rig_stall();
  ferry_event *event = NULL;
  assert_ok(ferry_buffer_upload_async(buffer, rig.stream, &view, 1, NULL, NULL, &event));
  ferry_block_release(block);
  ferry_block *next = acquire(64 * KIB);
  assert_ptr_not_equal(ferry_block_data(next), view.data);
  memset(ferry_block_data(next), 0, 64 * KIB);
  ferry_block_release(next);
  rig_resume();

  assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
  ferry_event_release(event);
  assert_int_equal(rig_pinned_stats().in_use_bytes, 0);
  assert_holds(buffer, sent);
}

static void *allocate_and_trim(void *context) {
  const _Atomic bool *stop = context;
  while (!*stop) {
    ferry_block *block = NULL;
    ferry_error_destroy(ferry_pinned_acquire(rig.manager, 100, &block));
    ferry_block_release(block);
    ferry_error_destroy(ferry_manager_trim(rig.manager));
  }
  return NULL;
}

static void release_buffer(void *context, const ferry_error *error) {
  (void)error;
  ferry_buffer_release(context);
}

static void a_completion_may_free_while_another_thread_trims(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = 64 * KIB});
  ferry_shape *shape = rig_shape("f32[100]");
  value *sent = rig_value(shape, NULL, DENSE);
  _Atomic bool stop = false;
  pthread_t trimmer = start_thread(allocate_and_trim, (void *)&stop);
  for (int i = 0; i < 50; i++) {
    ferry_buffer *buffer = NULL;
    ferry_event *event = NULL;
    assert_ok(ferry_buffer_allocate(rig.device, shape, NULL, &buffer));
    assert_ok(ferry_buffer_upload_async(buffer, rig.stream, sent->views, 1, release_buffer, buffer,
                                        &event));
    assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
    ferry_event_release(event);
  }
  stop = true;
  join_thread(trimmer);
  assert_int_equal(rig_pinned_stats().in_use_bytes, 0);
}

DEFINE_GROUP(pinned, RIG_TEST(waste_is_at_most_an_eighth),
             RIG_TEST(the_pool_stays_under_its_cap_and_trims_to_nothing),
             RIG_TEST(a_reserve_spares_later_growth),
             RIG_TEST(an_exhausted_pool_falls_back_and_warns_once),
             RIG_TEST(refused_pinning_falls_back_and_warns_once),
             RIG_TEST(strict_pinning_fails_at_the_cap),
             RIG_TEST(strict_pinning_fails_when_the_driver_refuses),
             RIG_TEST(steady_state_allocates_nothing),
             RIG_TEST(a_released_block_waits_for_its_copy),
             RIG_TEST(a_completion_may_free_while_another_thread_trims));
