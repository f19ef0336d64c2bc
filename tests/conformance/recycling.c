// How the memory of items that a program has read comes back, and who makes the threads that watch
// a program's streams.
#include <sched.h>

#include "conformance/rig.h"

enum {
  STREAMS = 12 // More than a device keeps a backlog for.
};

static bool is_cuda_standin(void) {
  return rig.standin != NULL && rig.platform == FERRY_PLATFORM_CUDA;
}

static void check_steady_loop(const char *text, int steps) {
  ferry_shape *shape = rig_shape(text);
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 2});
  ferry_buffer *buffer = rig_buffer(shape);
  value *sent[] = {rig_value(shape, NULL, DENSE), rig_value(shape, NULL, DENSE)};
  uint64_t room_bytes = 0;
  for (int step = 0; step < steps; step++) {
    if (step == 3) {
      rig_count_from_here();
      room_bytes = infeed_stats(feed).pinned_room_bytes + infeed_stats(feed).device_room_bytes;
    }
    assert_ok(put_value(feed, NULL, sent[step % 2]));
    assert_ok(read_into(feed, buffer));
    assert_ok(ferry_stream_synchronize(rig.device, rig.stream));
  }
  if (is_cuda_standin()) {
    assert_counted(calls, rig.standin->thread_counters().calls);
    assert_int_equal(infeed_stats(feed).pinned_room_bytes + infeed_stats(feed).device_room_bytes,
                     room_bytes);
  }
  assert_int_equal(infeed_stats(feed).slow_items, 0);
  assert_holds(buffer, sent[(steps - 1) % 2]);
}

static void on_cuda_no_other_thread_helps_a_loop_of_reads(void **state) {
  (void)state;
  check_steady_loop("f32[1024]", 600);
  check_steady_loop("u8[200000]", 40);
  check_steady_loop("u8[400000]", 20);
}

static void a_small_item_is_copied_once(void **state) {
  (void)state;
  rig_need_standin();
  ferry_shape *shape = rig_shape("f32[1024]");
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape});
  ferry_buffer *buffer = rig_buffer(shape);
  rig_count_from_here();
  assert_ok(put_value(feed, NULL, rig_value(shape, NULL, STRIDED)));
  assert_counted(calls, 0);
  assert_ok(read_into(feed, buffer));
  assert_counted(copies, 1);
  assert_int_equal(infeed_stats(feed).device_room_bytes, 0);
}

static void a_small_lent_item_needs_no_more_memory(void **state) {
  (void)state;
  rig_need_standin();
  ferry_shape *shape = rig_shape("f32[1024]");
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape});
  ferry_buffer *buffer = rig_buffer(shape);
  value *sent = rig_value(shape, NULL, STRIDED);
  completion told = {0};
  rig_count_from_here();
  assert_ok(ferry_infeed_lend(feed, NULL, sent->views, 1, note_completion, &told, 0, NULL));
  await_completion(&told);
  assert_false(pthread_equal(told.thread, pthread_self()));
  assert_ok(read_into(feed, buffer));
  assert_counted(copies, 1);
  assert_counted(device_allocations, 0);
  assert_counted(pinned_allocations, 0);
  assert_holds(buffer, sent);
}

static void a_small_item_is_refused_after_a_fault(void **state) {
  (void)state;
  rig_need_standin();
  ferry_shape *shape = rig_shape("s32[]");
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape});
  rig.standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  assert_fails(ferry_stream_synchronize(rig.device, rig.stream), FERRY_INTERNAL, "(700)");
  assert_fails(put_value(feed, NULL, rig_value(shape, NULL, DENSE)), FERRY_INTERNAL, "(700)");
  assert_int_equal(infeed_stats(feed).written, 0);
}

static void a_read_queues_no_copy_from_unpinned_memory(void **state) {
  (void)state;
  rig_need_standin();
  ferry_shape *shape = rig_shape("f32[1024]");
  ferry_buffer *buffer = rig_buffer(shape);
  value *sent = rig_value(shape, NULL, DENSE);
  standin_settings settings = rig.standin->settings();
  settings.fail_pinning = true;
  rig.standin->configure(&settings);
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 2});
  assert_ok(put_value(feed, NULL, sent));
  rig_count_from_here();
  assert_ok(read_into(feed, buffer));
  assert_counted(pageable_copies, 0);
  assert_holds(buffer, sent);
}

static void a_released_feed_gives_its_memory_back_unasked(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("f32[1024]");
  ferry_buffer *buffer = rig_buffer(shape);
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_infeed *feed = NULL;
  assert_ok(ferry_infeed_create(rig.device, NULL, &feed));
  assert_ok(put_value(feed, shape, sent));
  rig_stall();
  assert_ok(read_into(feed, buffer));
  ferry_infeed_release(feed);
  assert_true(rig_pinned_stats().in_use_bytes > 0);
  rig_resume();
  while (rig_pinned_stats().in_use_bytes > 0) {
    sched_yield();
  }
  assert_holds(buffer, sent);
}

// A process that exits next must not look as if it had leaked the feed.
static void a_feed_whose_reads_have_run_is_gone_when_its_release_returns(void **state) {
  (void)state;
  if (!is_cuda_standin()) {
    skip(); // Elsewhere a watcher is already on its way to each item.
  }
  ferry_shape *shape = rig_shape("f32[1024]");
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_infeed *feed = NULL;
  assert_ok(ferry_infeed_create(rig.device, NULL, &feed));
  assert_ok(put_value(feed, shape, rig_value(shape, NULL, DENSE)));
  assert_ok(read_into(feed, buffer));
  assert_ok(ferry_stream_synchronize(rig.device, rig.stream));
  rig_count_from_here();
  ferry_infeed_release(feed);
  assert_int_equal(rig_pinned_stats().in_use_bytes, 0);
  assert_counted(calls, rig.standin->thread_counters().calls);
}

// Were one stream's progress taken for another's, a later put would overwrite the stalled item.
static void an_item_stays_intact_behind_its_own_stalled_stream(void **state) {
  (void)state;
  rig_need_standin(); // On a real GPU some of the streams would share the stalled one's queue.
  assert_ok(ferry_pinned_reserve(rig.manager, 32 * MIB)); // Allocating would wait for the stall.
  ferry_shape *shape = rig_shape("u8[100000]");
  ferry_infeed *feed = rig_infeed((ferry_infeed_options){.shape = shape, .capacity_items = 30});
  value *stalled = rig_value(shape, NULL, DENSE);
  value *passing = rig_value(shape, NULL, DENSE);
  ferry_buffer *targets[] = {rig_buffer(shape), rig_buffer(shape)};
  ferry_stream *streams[STREAMS];
  for (size_t i = 0; i < STREAMS; i++) {
    assert_ok(ferry_stream_create(rig.device, &streams[i]));
  }
  assert_ok(put_value(feed, NULL, stalled));
  rig_stall();
  assert_ok(read_into(feed, targets[0]));
  for (size_t step = 0; step < 100; step++) {
    ferry_stream *stream = streams[step < 50 ? 0 : step % STREAMS];
    assert_ok(put_value(feed, NULL, passing));
    assert_ok(ferry_infeed_read(feed, stream, shape, ferry_buffer_leaves(targets[1]), 1,
                                FERRY_FOREVER, NULL));
    assert_ok(ferry_stream_synchronize(rig.device, stream));
  }
  rig_resume();
  for (size_t i = 0; i < STREAMS; i++) {
    ferry_stream_destroy(rig.device, streams[i]);
  }
  assert_holds(targets[0], stalled);
  assert_holds(targets[1], passing);
}

// The put must not wait for the write, which is behind a kernel that may depend on that very put.
static void a_put_waits_only_for_the_read_whose_memory_it_needs(void **state) {
  (void)state;
  if (!is_cuda_standin()) {
    skip(); // Elsewhere there is no backlog, and the fences are watched in the order of their work.
  }
  ferry_shape *shape = rig_shape("u8[8388608]");
  ferry_shape *scalar = rig_shape("s32[]");
  ferry_infeed *feed =
      rig_infeed((ferry_infeed_options){.shape = shape, .capacity_bytes = 8 * MIB});
  ferry_outfeed *out = rig_outfeed((ferry_outfeed_options){.capacity_items = 1});
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_buffer *loss = rig_buffer(scalar);
  value *sent = rig_value(shape, NULL, DENSE);
  assert_ok(put_value(feed, NULL, sent));
  assert_ok(read_into(feed, buffer));
  rig_stall();
  assert_ok(write_from(out, loss));
  assert_ok(ferry_infeed_put(feed, NULL, sent->views, 1, 20000 * MILLISECOND_NS, NULL));
  rig_resume();
  ferry_message_release(take_one(out));
}

// Only on HIP does a watcher have a stream, which shows who made it.
static void a_program_makes_no_watcher_however_many_streams_are_stalled(void **state) {
  (void)state;
  rig_need_standin();
  ferry_shape *shape = rig_shape("s32[]");
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_outfeed *feeds[STREAMS];
  ferry_stream *streams[STREAMS];
  for (size_t i = 0; i < STREAMS; i++) {
    feeds[i] = rig_outfeed((ferry_outfeed_options){.capacity_items = 1});
    streams[i] = rig.standin->stream_create(0);
  }
  rig_count_from_here();
  for (size_t i = 0; i < STREAMS; i++) {
    rig.standin->stall(streams[i]);
    assert_ok(ferry_outfeed_write(feeds[i], streams[i], shape, ferry_buffer_leaves(buffer), 1, 0,
                                  FERRY_FOREVER, NULL));
  }
  assert_counted_on_this_thread(streams_created, 0);
  for (size_t i = STREAMS; i-- > 0;) {
    rig.standin->resume(streams[i]);
    ferry_message_release(take_one(feeds[i]));
    rig.standin->stream_destroy(streams[i]);
  }
}

DEFINE_GROUP(recycling, RIG_TEST(on_cuda_no_other_thread_helps_a_loop_of_reads),
             RIG_TEST(a_small_item_is_copied_once),
             RIG_TEST(a_released_feed_gives_its_memory_back_unasked),
             RIG_TEST(a_feed_whose_reads_have_run_is_gone_when_its_release_returns),
             RIG_TEST(an_item_stays_intact_behind_its_own_stalled_stream),
             RIG_TEST(a_put_waits_only_for_the_read_whose_memory_it_needs),
             RIG_TEST(a_small_lent_item_needs_no_more_memory),
             RIG_TEST(a_small_item_is_refused_after_a_fault),
             RIG_TEST(a_read_queues_no_copy_from_unpinned_memory),
             RIG_TEST(a_program_makes_no_watcher_however_many_streams_are_stalled));
