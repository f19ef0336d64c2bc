// Memory that another library was given, and that its queued work may still use.
#include "conformance/rig.h"

#define RESULT_BYTES 64
#define MOST_STEPS 200

// The other library. Each step queues a copy of the head of a batch to its own memory.
static struct {
  char *results;
  size_t steps;
} consumer;

static void start_consumer(uint64_t device_bytes) {
  rig_need_standin();
  rig_clear();
  standin_settings settings = rig.standin->settings();
  settings.device_bytes = device_bytes ? device_bytes : settings.device_bytes;
  rig.standin->configure(&settings);
  // A device's size is read when it is opened.
  ferry_stream_destroy(rig.device, rig.stream);
  assert_ok(ferry_manager_destroy(rig.manager));
  assert_ok(ferry_manager_create(rig.platform, NULL, &rig.manager));
  assert_ok(ferry_manager_device(rig.manager, 0, &rig.device));
  assert_ok(ferry_stream_create(rig.device, &rig.stream));
  consumer.results = rig.standin->device_allocate(0, MOST_STEPS * RESULT_BYTES);
  consumer.steps = 0;
  rig_count_from_here();
}

static ferry_error *allocate(size_t bytes, ferry_buffer **out_buffer) {
  char text[32];
  (void)snprintf(text, sizeof text, "u8[%zu]", bytes);
  return ferry_buffer_allocate(rig.device, rig_shape(text), NULL, out_buffer);
}

static void *data_in(const ferry_buffer *buffer) {
  return ferry_buffer_leaves(buffer)->data;
}

static void consume(ferry_buffer *batch, void *stream) {
  assert_ok(
      ferry_stream_fill(rig.device, NULL, data_in(batch), (uint8_t)consumer.steps, RESULT_BYTES));
  rig.standin->launch(
      stream, &(standin_kernel){.input = data_in(batch),
                                .input_bytes = RESULT_BYTES,
                                .output = consumer.results + consumer.steps++ * RESULT_BYTES,
                                .output_bytes = RESULT_BYTES});
  uint64_t calls = rig.standin->thread_counters().calls;
  ferry_buffer_mark_exported(batch);
  ferry_buffer_release(batch);
  assert_counted_on_this_thread(calls, calls);
}

static void run_steps(size_t count, size_t bytes, void *stream) {
  for (size_t i = 0; i < count; i++) {
    ferry_buffer *batch = NULL;
    assert_ok(allocate(bytes, &batch));
    consume(batch, stream);
  }
}

static void assert_each_step_saw_its_batch(void) {
  assert_ok(ferry_manager_trim(rig.manager));
  assert_int_equal(rig.standin->usage().device_bytes, 0);
  for (size_t step = 0; step < consumer.steps; step++) {
    uint8_t seen = 0;
    rig.standin->peek(&seen, consumer.results + step * RESULT_BYTES, 1);
    assert_int_equal(seen, step);
  }
  rig.standin->release(consumer.results);
}

// Each wait for the whole device frees one block.
static void check_loop(size_t bytes, uint64_t device_bytes, size_t most_waits,
                       size_t most_batches) {
  start_consumer(device_bytes);
  run_steps(MOST_STEPS, bytes, rig.stream);
  assert_in_range(rig.standin->counters().device_frees, 1, most_waits);
  assert_in_range(rig.standin->usage().device_bytes, 1, most_batches * bytes);
  assert_each_step_saw_its_batch();
}

static void a_loop_waits_seldom_and_holds_a_bounded_amount(void **state) {
  (void)state;
  check_loop(MIB, 0, MOST_STEPS / 64, 64);
  check_loop(32 * MIB, 0, MOST_STEPS / 8, 8);
  check_loop(32 * MIB, 2 * GIB, MOST_STEPS / 4, 4);
  check_loop(32 * MIB, 160 * MIB, MOST_STEPS / 2, 2);
}

static void tiny_buffers_are_bounded_by_their_number(void **state) {
  (void)state;
  start_consumer(0);
  ferry_shape *shape = rig_shape("u8[1]");
  for (int i = 0; i < 20000; i++) {
    ferry_buffer *buffer = NULL;
    assert_ok(ferry_buffer_allocate(rig.device, shape, NULL, &buffer));
    ferry_buffer_mark_exported(buffer);
    ferry_buffer_release(buffer);
  }
  assert_int_equal(rig.standin->usage().device_bytes, 2 * MIB);
  assert_each_step_saw_its_batch();
}

static void the_consumer_may_use_the_default_stream_or_one_that_is_gone(void **state) {
  (void)state;
  start_consumer(0);
  run_steps(20, 16 * MIB, rig.standin->default_stream(0));
  for (int i = 0; i < 20; i++) {
    void *stream = rig.standin->stream_create(0);
    run_steps(1, 16 * MIB, stream);
    rig.standin->stream_destroy(stream);
  }
  assert_each_step_saw_its_batch();
}

static void *capture_globally(void *stream) {
  rig.standin->begin_capture(stream, STANDIN_CAPTURE_GLOBAL);
  return NULL;
}

static void another_threads_capture_survives(void **state) {
  (void)state;
  start_consumer(0);
  void *capturing = rig.standin->stream_create(0);
  join_thread(start_thread(capture_globally, capturing));
  run_steps(20, 16 * MIB, rig.stream);
  assert_true(rig.standin->counters().device_frees > 0);
  assert_true(rig.standin->end_capture(capturing));
  rig.standin->stream_destroy(capturing);
  assert_each_step_saw_its_batch();
}

static void a_full_device_gets_its_held_memory_back(void **state) {
  (void)state;
  start_consumer(17 * MIB);
  run_steps(5, 16 * MIB, rig.stream);
  run_steps(2, 8 * MIB, rig.stream);
  run_steps(1, 16 * MIB + KIB, rig.stream);
  assert_each_step_saw_its_batch();
}

static void a_failed_wait_frees_nothing_and_loses_nothing(void **state) {
  (void)state;
  start_consumer(0);
  for (uint64_t call = 1;; call++) {
    run_steps(8, 8 * MIB, rig.stream);
    rig_count_from_here();
    rig.standin->fail_call(call, 0);
    ferry_buffer *batch = NULL;
    ferry_error *error = allocate(8 * MIB, &batch);
    rig.standin->fail_call(0, 0);
    if (error != NULL) {
      assert_fails(error, ferry_error_code(error), "exported memory", "failed with");
      assert_ok(allocate(8 * MIB, &batch));
    }
    consume(batch, rig.stream);
    if (rig.standin->counters().injected_failures == 0) {
      break;
    }
    assert_ok(ferry_manager_trim(rig.manager));
  }
  assert_each_step_saw_its_batch();
}

static void a_manager_with_held_memory_can_be_destroyed_even_after_a_fault(void **state) {
  (void)state;
  start_consumer(0);
  run_steps(2, MIB, rig.stream);
  rig.standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  ferry_error_destroy(ferry_manager_trim(rig.manager));
  rig_restart((ferry_manager_options){0});
  assert_int_equal(rig.standin->usage().device_bytes, 0);
  rig.standin->release(consumer.results);
}

typedef struct trimmer {
  _Atomic bool has_returned;
  ferry_error *error;
} trimmer;

static void *trim(void *context) {
  trimmer *self = context;
  self->error = ferry_manager_trim(rig.manager);
  self->has_returned = true;
  return NULL;
}

// The other buffer keeps their slab from being freed, so only the wait for held memory can hold the
// trim up. On a real GPU this shows whether that wait covers a stream that it was never told of.
static void the_wait_covers_any_stream(void **state) {
  (void)state;
  if (rig.platform == FERRY_PLATFORM_HOST) {
    skip();
  }
  rig_buffer(rig_shape("u8[1]"));
  ferry_buffer *batch = NULL;
  assert_ok(allocate(KIB, &batch));
  rig_stall();
  ferry_buffer_mark_exported(batch);
  ferry_buffer_release(batch);
  trimmer self = {0};
  pthread_t thread = start_thread(trim, &self);
  if (rig.standin != NULL) {
    rig.standin->await_blocked(1);
  } else {
    usleep(200 * 1000);
  }
  bool returned_early = self.has_returned;
  rig_resume();
  join_thread(thread);
  assert_ok(self.error);
  assert_false(returned_early);
}

static void only_a_gpu_holds_and_only_what_was_exported(void **state) {
  (void)state;
  void *addresses[3];
  for (int i = 0; i < 3; i++) {
    ferry_buffer *buffer = NULL;
    assert_ok(allocate(KIB, &buffer));
    addresses[i] = data_in(buffer);
    ferry_buffer_mark_exported(i == 1 ? buffer : NULL);
    ferry_buffer_release(buffer);
  }
  assert_ptr_equal(addresses[0], addresses[1]);
  assert_int_equal(addresses[1] == addresses[2], rig.platform == FERRY_PLATFORM_HOST);
}

static void an_exported_pinned_block_outlasts_anothers_copy(void **state) {
  (void)state;
  rig_need_standin();
  rig_restart((ferry_manager_options){.pinned_limit_bytes = MIB, .strict_pinning = 1});
  ferry_manager *other = NULL;
  ferry_device *device = NULL;
  ferry_buffer *target = NULL;
  ferry_shape *shape = rig_shape("u8[1048576]");
  value *sent = rig_value(shape, NULL, DENSE);
  assert_ok(ferry_manager_create(rig.platform, NULL, &other));
  assert_ok(ferry_manager_device(other, 0, &device));
  assert_ok(ferry_buffer_allocate(device, shape, NULL, &target));
  ferry_block *block = NULL;
  assert_ok(ferry_pinned_acquire(rig.manager, MIB, &block));
  ferry_view view = sent->views[0];
  view.data = memcpy(ferry_block_data(block), view.data, MIB);

  // Another manager plays the other library, since it does not keep this one's blocks.
  rig_stall();
  assert_ok(ferry_buffer_upload_async(target, rig.stream, &view, 1, NULL, NULL, NULL));
  ferry_block_mark_exported(block);
  ferry_block_release(block);
  rig_count_from_here();
  rig_resume();
  assert_ok(ferry_pinned_acquire(rig.manager, MIB, &block));
  memset(ferry_block_data(block), 0, MIB);
  ferry_block_release(block);
  assert_counted(device_frees, 1);
  assert_holds(target, sent);
  ferry_buffer_release(target);
  assert_ok(ferry_manager_destroy(other));
}

DEFINE_GROUP(exports, RIG_TEST(a_loop_waits_seldom_and_holds_a_bounded_amount),
             RIG_TEST(tiny_buffers_are_bounded_by_their_number),
             RIG_TEST(the_consumer_may_use_the_default_stream_or_one_that_is_gone),
             RIG_TEST(another_threads_capture_survives),
             RIG_TEST(a_full_device_gets_its_held_memory_back),
             RIG_TEST(a_failed_wait_frees_nothing_and_loses_nothing),
             RIG_TEST(a_manager_with_held_memory_can_be_destroyed_even_after_a_fault),
             RIG_TEST(the_wait_covers_any_stream),
             RIG_TEST(only_a_gpu_holds_and_only_what_was_exported),
             RIG_TEST(an_exported_pinned_block_outlasts_anothers_copy));
