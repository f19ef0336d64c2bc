// How host callbacks wait, stage and defer.
#include "callback/calls.h"

static void all_leaves_share_one_batch_each_way_and_one_wait(void **state) {
  (void)state;
  const ferry_shape *shape = rig_repeat("f32[<=300,3]", 70);
  const value *contents = rig_value(shape, NULL, DENSE);
  add_callback("f", echo, NULL);
  program self =
      program_for(FERRY_CALL_HOST, rig_buffer_holding(shape, contents), rig_padded_buffer(shape));
  enter_steady_state();
  for (int step = 0; step < 20; step++) {
    assert_ok(run(&self));
  }
  assert_counted_on_this_thread(host_waits, 20);
  assert_counted(polls, 0);
  if (rig.standin != NULL && rig.standin->personality().has_batch_copy) {
    assert_counted(copy_submissions, 2 * 20);
  }
  assert_int_equal(rig_pinned_stats().fallbacks, 0);
  if (rig.standin != NULL) {
    rig.standin->reset();
  }
  assert_holds(self.results, contents);
}

static ferry_error *echo_and_stall(void *context, ferry_call *call) {
  rig_stall();
  return echo(context, call);
}

// The stream stalls between the download and the upload, so a second wait would never end. The
// result's block must outlast the call, and the calls after it.
static void results_go_up_with_no_second_wait(void **state) {
  (void)state;
  add_callback("f", echo_and_stall, NULL);
  add_callback("g", echo, NULL);
  program self = program_for(FERRY_CALL_HOST, compacted("u8[5]"), compacted("u8[5]"));
  program other = program_of(compacted("u8[5]"), compacted("u8[5]"),
                             (ferry_call_site_options){.function = "g"});
  poke(self.operands, "first", 5);
  poke(other.operands, "other", 5);
  ferry_stream *stream = NULL;
  assert_ok(ferry_stream_create(rig.device, &stream));
  assert_ok(run(&self));
  for (int step = 0; step < 3; step++) {
    assert_ok(run_on(&other, stream));
  }
  rig_resume();
  ferry_stream_destroy(rig.device, stream);
  assert_bytes(data_of(self.results), "first", 5);
  assert_bytes(data_of(other.results), "other", 5);
}

static void large_calls_reuse_their_room(void **state) {
  (void)state;
  const ferry_shape *shape = rig_shape("u8[1500000]");
  add_callback("f", echo, NULL);
  program_for(FERRY_CALL_HOST, compacted("u8[1]"), NULL);
  program self = program_for(FERRY_CALL_HOST, rig_buffer(shape), rig_buffer(shape));
  program small = program_for(FERRY_CALL_HOST, compacted("u8[9]"), compacted("u8[9]"));
  if (rig.platform != FERRY_PLATFORM_HOST) {
    assert_in_range(rig_pinned_stats().in_use_bytes, 6000000, 6001000);
  }
  enter_steady_state();
  for (int step = 0; step < 12; step++) {
    assert_ok(run(step % 3 ? &self : &small));
  }
  assert_counted_on_this_thread(host_waits, 12);
  assert_int_equal(rig_pinned_stats().fallbacks, 0);
}

static void a_call_with_no_room_asks_the_driver_for_none(void **state) {
  (void)state;
  rig_need_standin();
  add_callback("f", echo, NULL);
  program self = program_for(FERRY_CALL_HOST, compacted("u8[5]"), compacted("u8[5]"));
  poke(self.operands, "bytes", 5);
  assert_ok(ferry_manager_trim(rig.manager));
  assert_int_equal(rig_pinned_stats().reserved_bytes, 0);
  rig_count_from_here();
  assert_ok(run(&self));
  assert_counted(pinned_allocations, 0);
  assert_int_equal(rig_pinned_stats().fallbacks, 1);
  assert_bytes(data_of(self.results), "bytes", 5);
}

static void a_call_larger_than_the_pool_still_works_unless_pinning_is_strict(void **state) {
  (void)state;
  for (uint32_t is_strict = 0; is_strict < 2; is_strict++) {
    rig_restart(
        (ferry_manager_options){.pinned_limit_bytes = 64 * KIB, .strict_pinning = is_strict});
    const ferry_shape *shape = rig_shape("u8[100000]");
    const value *contents = rig_value(shape, NULL, DENSE);
    add_callback("f", echo, NULL);
    program self =
        program_for(FERRY_CALL_HOST, rig_buffer_holding(shape, contents), rig_buffer(shape));
    if (is_strict) {
      assert_fails(run(&self), FERRY_RESOURCE_EXHAUSTED, "\"f\"", "pinned memory");
    } else {
      assert_ok(run(&self));
      assert_holds(self.results, contents);
    }
  }
}

enum {
  STEPS = 3000 // More than may be pending at once.
};

typedef struct journal {
  size_t releases;
  size_t count;
  int32_t values[STEPS + 1];
  pthread_t thread;
} journal;

static ferry_error *note(void *context, ferry_call *call) {
  journal *self = context;
  int32_t number = *(const int32_t *)call->operands[0].data;
  self->values[self->count++] = number;
  self->thread = pthread_self();
  return number < 0 ? fail_call(NULL, call) : NULL;
}

// Calls on each of `numbers` in turn, from one buffer.
static void run_steps(ferry_call_kind kind, const int32_t *numbers, size_t count) {
  static const ferry_region none;
  ferry_call_site_options options = {.struct_size = sizeof options,
                                     .function = "f",
                                     .operand_shape = rig_shape("s32[]"),
                                     .kind = kind};
  ferry_call_site *site = NULL;
  assert_ok(ferry_call_site_create(&options, &site));
  for (size_t i = 0; i < count; i++) {
    ferry_region operand = {(void *)(numbers + i), 4, NULL};
    assert_ok(ferry_call_site_run(site, rig.device, rig.stream, &operand, 1, &none, 0));
  }
  ferry_call_site_destroy(site);
}

// Device memory that counts up from `first`, with room reserved for calls on its elements.
static const int32_t *count_from(int32_t first) {
  int32_t *numbers = rig_memory(sizeof(int32_t[STEPS + 1]));
  for (int32_t i = 0; i <= STEPS; i++) {
    numbers[i] = first + i;
  }
  ferry_buffer *buffer = compacted("s32[3001]");
  poke(buffer, numbers, sizeof(int32_t[STEPS + 1]));
  program_for(FERRY_CALL_DEFERRED, compacted("s32[]"), NULL);
  return data_of(buffer);
}

static void deferred_calls_do_not_wait_and_outlive_their_site_and_name(void **state) {
  (void)state;
  journal *seen = rig_memory(sizeof *seen);
  add_function((ferry_function_options){
      .name = "f", .callback = note, .context = seen, .release = count_release});
  const int32_t *numbers = count_from(0);
  rig_stall();
  enter_steady_state();
  run_steps(FERRY_CALL_DEFERRED, numbers, 100);
  assert_counted_on_this_thread(host_waits, 0);
  calls_clear();

  assert_fails(ferry_calls_wait(rig.device, MILLISECOND_NS, NULL), FERRY_DEADLINE_EXCEEDED,
               "deferred calls");
  ferry_cancel *cancel = NULL;
  assert_ok(ferry_cancel_create(&cancel));
  ferry_cancel_trigger(cancel, "enough");
  assert_fails(ferry_calls_wait(rig.device, FERRY_FOREVER, cancel), FERRY_CANCELLED, "enough");
  ferry_cancel_destroy(cancel);
  assert_int_equal(seen->count + seen->releases, 0);

  rig_resume();
  assert_ok(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL));
  assert_int_equal(seen->count, 100);
  assert_int_equal(seen->releases, 1);
  assert_false(pthread_equal(seen->thread, pthread_self()));
}

static void deferred_calls_run_in_order_and_before_a_later_callback(void **state) {
  (void)state;
  journal *seen = rig_memory(sizeof *seen);
  add_callback("f", note, seen);
  const int32_t *numbers = count_from(0);
  enter_steady_state();
  run_steps(FERRY_CALL_DEFERRED, numbers, STEPS);
  run_steps(FERRY_CALL_HOST, numbers + STEPS, 1);
  assert_counted_on_this_thread(host_waits, 1);
  assert_int_equal(seen->count, STEPS + 1);
  for (int32_t i = 0; i <= STEPS; i++) {
    assert_int_equal(seen->values[i], i);
  }
}

static void a_deferred_call_sees_the_value_at_its_place_in_the_stream(void **state) {
  (void)state;
  journal *seen = rig_memory(sizeof *seen);
  add_callback("f", note, seen);
  program self = program_for(FERRY_CALL_DEFERRED, compacted("s32[]"), NULL);
  static int32_t numbers[] = {5, 6, 7};
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    ferry_view view = {.data = &numbers[i], .type = FERRY_TYPE_S32};
    assert_ok(ferry_buffer_upload_async(self.operands, rig.stream, &view, 1, NULL, NULL, NULL));
    assert_ok(run(&self));
  }
  assert_ok(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL));
  assert_memory_equal(seen->values, numbers, sizeof numbers);
}

static void a_deferred_failure_is_logged_and_given_once(void **state) {
  (void)state;
  journal *seen = rig_memory(sizeof *seen);
  add_callback("f", note, seen);
  const int32_t *numbers = count_from(-2);
  run_steps(FERRY_CALL_DEFERRED, numbers, 3);
  run_steps(FERRY_CALL_HOST, numbers + 3, 1);
  assert_int_equal(seen->count, 4);
  assert_int_equal(rig.log.count, 2);
  assert_fails(ferry_calls_wait(rig.device, 0, NULL), FERRY_DATA_LOSS, "deferred", "\"f\": broken");
  assert_ok(ferry_calls_wait(rig.device, 0, NULL));

  // With no stream there is nothing to run ahead of.
  add_callback("f", fail_call, NULL);
  program self = program_for(FERRY_CALL_DEFERRED, NULL, NULL);
  assert_fails(run_on(&self, NULL), FERRY_DATA_LOSS, "broken");
}

static void count_failure(void *count, ferry_error *failure) {
  *(size_t *)count += ferry_error_code(failure) == FERRY_DATA_LOSS;
  ferry_error_destroy(failure);
}

static void a_failure_hook_replaces_the_log_and_the_wait(void **state) {
  (void)state;
  journal *seen = rig_memory(sizeof *seen);
  size_t *failures = rig_memory(sizeof *failures);
  add_callback("f", note, seen);
  const int32_t *numbers = count_from(-2);
  assert_ok(ferry_calls_set_failure_hook(rig.device, count_failure, failures));
  run_steps(FERRY_CALL_DEFERRED, numbers, 3);
  assert_ok(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL));
  assert_int_equal(*failures, 2);
  assert_int_equal(rig.log.count, 0);

  assert_ok(ferry_calls_set_failure_hook(rig.device, NULL, NULL));
  run_steps(FERRY_CALL_DEFERRED, numbers, 1);
  assert_fails(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL), FERRY_DATA_LOSS, "broken");
  assert_int_equal(*failures, 2);
  assert_fails(ferry_calls_set_failure_hook(NULL, NULL, NULL), FERRY_INVALID_ARGUMENT, "device");
}

static ferry_error *call_then_wait(void *inner, ferry_call *call) {
  ferry_error *error = run_on(inner, NULL);
  return error ? error : ferry_calls_wait(call->device, FERRY_FOREVER, NULL);
}

static void a_deferred_call_never_waits_for_itself(void **state) {
  (void)state;
  size_t calls = 0;
  program inner = program_of(NULL, NULL, (ferry_call_site_options){.function = "g"});
  program outer = program_for(FERRY_CALL_DEFERRED, NULL, NULL);
  add_callback("g", count_call, &calls);
  add_callback("f", call_then_wait, &inner);
  assert_ok(run(&outer));
  assert_fails(ferry_calls_wait(rig.device, FERRY_FOREVER, NULL), FERRY_FAILED_PRECONDITION,
               "inside one of them");
  assert_int_equal(calls, 1);
}

static void destroying_the_manager_waits_for_deferred_calls(void **state) {
  (void)state;
  static journal seen;
  add_callback("f", note, &seen);
  run_steps(FERRY_CALL_DEFERRED, count_from(0), 200);
  rig_restart((ferry_manager_options){0});
  assert_int_equal(seen.count, 200);
}

static void a_stream_that_is_being_captured_is_refused(void **state) {
  (void)state;
  rig_need_standin();
  size_t calls = 0;
  for (ferry_call_kind kind = FERRY_CALL_HOST; kind <= FERRY_CALL_DEVICE; kind++) {
    (kind == FERRY_CALL_DEVICE ? add_kernel : add_callback)("f", count_call, &calls);
    program self = program_for(kind, compacted("s32[]"), NULL);
    rig.standin->begin_capture(rig.stream, STANDIN_CAPTURE_THREAD_LOCAL);
    assert_fails(run(&self), FERRY_FAILED_PRECONDITION, "\"f\"", "captur");
    assert_true(rig.standin->end_capture(rig.stream));
  }
  assert_int_equal(calls, 0);
}

enum {
  RESERVERS = 4
};

typedef struct reservers {
  pthread_barrier_t start;
  _Atomic size_t arrivals;
  _Atomic size_t failures;
  const ferry_shape *shapes[RESERVERS];
} reservers;

static void *reserve_for_next_shape(void *context) {
  reservers *self = context;
  ferry_call_site_options options = {sizeof options,
                                     .operand_shape = self->shapes[self->arrivals++]};
  pthread_barrier_wait(&self->start);
  ferry_error *error = ferry_calls_reserve(rig.device, &options);
  self->failures += error != NULL;
  ferry_error_destroy(error);
  return NULL;
}

static void racing_reservations_leave_room_for_the_largest(void **state) {
  (void)state;
  reservers race = {.shapes = {rig_shape("u8[600000]"), rig_shape("u8[700000]"),
                               rig_shape("u8[800000]"), rig_shape("u8[2000000]")}};
  ferry_call_site_options options = {sizeof options, .function = "f",
                                     .operand_shape = race.shapes[RESERVERS - 1]};
  size_t calls = 0;
  add_callback("f", count_call, &calls);
  program self = program_of(rig_buffer(options.operand_shape), NULL, options);
  pthread_barrier_init(&race.start, NULL, RESERVERS);
  for (int round = 0; round < 20; round++) {
    assert_ok(ferry_manager_trim(rig.manager));
    race.arrivals = 0;
    run_threads(RESERVERS, reserve_for_next_shape, &race);
    assert_int_equal(race.failures, 0);
    uint64_t acquisitions = rig_pinned_stats().acquisitions;
    assert_ok(run(&self));
    if (rig.platform != FERRY_PLATFORM_HOST) { // There a call makes its own room.
      assert_int_equal(rig_pinned_stats().acquisitions, acquisitions);
    }
  }
  pthread_barrier_destroy(&race.start);
}

static ferry_call_reservation *reserve_for(const char *operand) {
  ferry_call_site_options options = {sizeof options, .operand_shape = rig_shape(operand)};
  ferry_call_reservation *reservation = NULL;
  assert_ok(ferry_call_reservation_create(rig.device, &options, &reservation));
  return reservation;
}

static void a_trim_keeps_what_living_reservations_need_and_no_more(void **state) {
  (void)state;
  rig_need_standin();
  size_t calls = 0;
  add_callback("f", count_call, &calls);
  program self = program_for(FERRY_CALL_HOST, compacted("u8[3000000]"), NULL);
  ferry_call_reservation *own = reserve_for("u8[3000000]");
  ferry_call_reservation *larger = reserve_for("u8[10000000]");
  assert_ok(ferry_manager_trim(rig.manager));
  assert_in_range(rig_pinned_stats().reserved_bytes, 20000000, 20001000);

  ferry_call_reservation_destroy(larger);
  assert_ok(ferry_manager_trim(rig.manager));
  assert_in_range(rig_pinned_stats().reserved_bytes, 6000000, 6001000);
  rig_count_from_here();
  assert_ok(ferry_manager_trim(rig.manager));
  assert_ok(run(&self));
  assert_counted(pinned_allocations, 0);
  assert_counted(pageable_copies, 0);
  assert_int_equal(rig_pinned_stats().fallbacks, 0);

  calls_clear();
  rig_clear();
  assert_fails(ferry_manager_destroy(rig.manager), FERRY_FAILED_PRECONDITION,
               "manager: 2 "); // With the stream.
  ferry_call_reservation_destroy(own);
  assert_ok(ferry_manager_trim(rig.manager));
  assert_int_equal(rig_pinned_stats().reserved_bytes, 0);
}

static void *trim(void *context) {
  (void)context;
  ferry_error_destroy(ferry_manager_trim(rig.manager));
  return NULL;
}

static ferry_error *take_scratch(void *context, ferry_call *call) {
  (void)context;
  void *data;
  return ferry_call_allocate_scratch(call, FERRY_SCRATCH_PINNED, MIB, &data);
}

static void a_call_has_its_memory_while_a_trim_waits_for_the_device(void **state) {
  (void)state;
  rig_need_standin();
  add_kernel("f", take_scratch, NULL);
  ferry_call_site_options options = {sizeof options, .kind = FERRY_CALL_DEVICE,
                                     .pinned_scratch_bytes = MIB};
  program self = program_of(NULL, NULL, options);
  ferry_call_reservation *own = NULL;
  assert_ok(ferry_call_reservation_create(rig.device, &options, &own));
  program_for(FERRY_CALL_HOST, compacted("u8[30000000]"), NULL);
  assert_ok(run(&self));
  assert_ok(ferry_stream_synchronize(rig.device, rig.stream));
  rig_stall();
  pthread_t thread = start_thread(trim, NULL);
  rig.standin->await_blocked(1);
  uint64_t acquisitions = rig_pinned_stats().acquisitions;
  assert_ok(run(&self));
  assert_int_equal(rig_pinned_stats().acquisitions, acquisitions);
  rig_resume();
  join_thread(thread);
  ferry_call_reservation_destroy(own);
}

DEFINE_GROUP(callback_streams, CALL_TEST(all_leaves_share_one_batch_each_way_and_one_wait),
             CALL_TEST(results_go_up_with_no_second_wait), CALL_TEST(large_calls_reuse_their_room),
             CALL_TEST(racing_reservations_leave_room_for_the_largest),
             CALL_TEST(a_call_with_no_room_asks_the_driver_for_none),
             CALL_TEST(a_call_larger_than_the_pool_still_works_unless_pinning_is_strict),
             CALL_TEST(deferred_calls_do_not_wait_and_outlive_their_site_and_name),
             CALL_TEST(deferred_calls_run_in_order_and_before_a_later_callback),
             CALL_TEST(a_deferred_call_sees_the_value_at_its_place_in_the_stream),
             CALL_TEST(a_deferred_failure_is_logged_and_given_once),
             CALL_TEST(a_failure_hook_replaces_the_log_and_the_wait),
             CALL_TEST(a_deferred_call_never_waits_for_itself),
             CALL_TEST(destroying_the_manager_waits_for_deferred_calls),
             CALL_TEST(a_stream_that_is_being_captured_is_refused),
             CALL_TEST(a_trim_keeps_what_living_reservations_need_and_no_more),
             CALL_TEST(a_call_has_its_memory_while_a_trim_waits_for_the_device));
