// When work runs, and which calls block.
#include "standin/checks/fixture.h"

static size_t uploaded(void) {
  return count_on_device(the.device, BYTES, SOURCE_BYTE);
}

TEST(late_work_runs_only_for_whoever_needs_it) {
  assert_succeeds(upload(the.first));
  assert_succeeds(gpu_stream_synchronize(the.second));
  assert_int_equal(uploaded(), 0);

  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_stream_wait(the.second, the.event));
  assert_succeeds(download(the.second));
  assert_int_equal(uploaded(), 0);

  assert_succeeds(gpu_stream_synchronize(the.second));
  assert_memory_equal(the.result, the.source, BYTES);
}

TEST(a_wait_for_an_event_leaves_later_work_pending) {
  assert_succeeds(upload(the.first));
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_fill(the.device, 7, BYTES, the.first));
  assert_succeeds(gpu_event_synchronize(the.event));
  assert_int_equal(uploaded(), BYTES);
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(the.device, BYTES, 7), BYTES);
}

TEST(eager_work_runs_at_once) {
  SET(schedule, STANDIN_EAGER);
  assert_succeeds(upload(the.first));
  assert_int_equal(uploaded(), BYTES);
}

TEST(polls_end_after_runs_of_not_ready) {
  int longest_run = 0;
  for (int round = 0; round < 20; round++) {
    assert_succeeds(upload(the.first));
    assert_succeeds(gpu_event_record(the.event, the.first));
    int run = 0;
    while ((round % 2 ? gpu_event_query(the.event) : gpu_stream_query(the.first)) != 0) {
      assert_in_range(++run, 1, 100);
    }
    assert_true(run > 0);
    longest_run = run > longest_run ? run : longest_run;
  }
  assert_true(longest_run > 30);
  assert_int_equal(uploaded(), BYTES);
}

// How much of one upload has arrived after each of a series of unrelated calls. Only the stream of
// the upload is busy, but every stream that there has been takes its turn.
#define OBSERVATIONS 200
static void trace_random_upload(uint64_t seed, size_t *out_arrived) {
  static const char zeros[BYTES];
  standin->poke(the.device, zeros, BYTES);
  SET(schedule, STANDIN_RANDOM);
  SET(seed, seed);
  assert_succeeds(upload(the.first));
  for (size_t i = 0; i < OBSERVATIONS; i++) {
    int count;
    assert_succeeds(gpu_device_count(&count));
    out_arrived[i] = uploaded();
  }
  standin->synchronize(the.first);
}

TEST(the_random_schedule_moves_pieces_and_replays) {
  size_t first[OBSERVATIONS];
  size_t again[OBSERVATIONS];
  size_t other[OBSERVATIONS];
  trace_random_upload(11, first);
  trace_random_upload(11, again);
  trace_random_upload(12, other);
  assert_memory_equal(first, again, sizeof first);
  assert_memory_not_equal(first, other, sizeof first);

  size_t partial = 0;
  for (size_t i = 0; i < OBSERVATIONS; i++) {
    partial += (size_t)(first[i] % BYTES != 0) + (size_t)(other[i] % BYTES != 0);
  }
  assert_true(partial > 0);
  assert_int_equal(first[OBSERVATIONS - 1], BYTES);
}

TEST(a_stall_holds_up_only_its_own_stream) {
  SET(schedule, STANDIN_EAGER);
  standin->stall(the.first);
  assert_succeeds(upload(the.second));
  assert_succeeds(gpu_stream_synchronize(the.second));
  assert_succeeds(gpu_fill(the.device, 0, BYTES, the.first));
  for (int i = 0; i < 200; i++) {
    assert_int_equal(gpu_stream_query(the.first), GPU_NOT_READY);
  }
  assert_int_equal(uploaded(), BYTES);
  standin->resume(the.first);
  assert_int_equal(uploaded(), 0);
}

static void *scratch;
static char pageable[BYTES];

static int allocate_scratch(void) {
  return gpu_allocate(&scratch, 1);
}

static int free_scratch(void) {
  return gpu_free(scratch);
}

static int pin_scratch(void) {
  return gpu_allocate_pinned(&scratch, 1);
}

static int unpin_scratch(void) {
  return gpu_free_pinned(scratch);
}

static int register_pageable(void) {
  return gpu_register(pageable, BYTES);
}

static int unregister_pageable(void) {
  return gpu_unregister(pageable);
}

TEST(allocation_and_free_wait_for_every_stream) {
  assert_blocks(allocate_scratch);
  assert_blocks(free_scratch);
  assert_blocks(pin_scratch);
  assert_blocks(unpin_scratch);
  assert_blocks(register_pageable);
  assert_blocks(unregister_pageable);
}

static void assert_blocks_behind_peer(int (*call)(void)) {
  void *own = the.first;
  the.first = standin->stream_create(1);
  assert_blocks(call);
  standin->stream_destroy(the.first);
  the.first = own;
}

TEST(allocation_and_free_wait_for_another_device_only_with_peer_access) {
  void *elsewhere = standin->stream_create(1);
  standin->stall(elsewhere);
  assert_succeeds(allocate_scratch());
  assert_succeeds(free_scratch());
  standin->resume(elsewhere);
  standin->stream_destroy(elsewhere);

  SET(peer_access, true);
  assert_blocks_behind_peer(allocate_scratch);
  assert_blocks_behind_peer(free_scratch);
  assert_blocks_behind_peer(pin_scratch);
  assert_blocks_behind_peer(unpin_scratch);
}

static int upload_twice(void) {
  int status = upload(the.first);
  return status != 0 ? status : upload(the.first);
}

TEST(queueing_can_block) {
  SET(queue_limit, 2);
  assert_blocks(upload_twice);
}

static int upload_pageable(void) {
  return gpu_copy(the.device, pageable, BYTES, the.first);
}

static int download_pageable(void) {
  return gpu_copy(pageable, the.device, BYTES, the.first);
}

static int copy_on_host(void) {
  return gpu_copy(the.result, the.source, BYTES, the.first);
}

TEST(pageable_copies_may_wait_for_the_stream) {
  SET(pageable, STANDIN_ALWAYS_WAITS);
  assert_blocks(upload_pageable);
  assert_blocks(download_pageable);
  SET(pageable, STANDIN_NEVER_WAITS);
  assert_blocks(copy_on_host);
  if (hip_major() > 0) {
    assert_blocks(download_pageable);
  }
}

TEST(pageable_uploads_do_not_always_wait) {
  size_t waited = 0;
  for (int value = 1; value <= 32; value++) {
    memset(pageable, value, BYTES);
    assert_succeeds(upload_pageable());
    waited += count_on_device(the.device, BYTES, value) == BYTES;
    if (hip_major() > 0) {
      memset(pageable, 0, BYTES); // HIP is done with the source, even if the device lacks it.
    }
    assert_succeeds(gpu_stream_synchronize(the.first));
    assert_int_equal(count_on_device(the.device, BYTES, value), BYTES);
  }
  assert_in_range(waited, hip_major() == 5 ? 32 : 1, hip_major() == 5 ? 32 : 31);
}

static void add_step(void *context, const void *input, void *output) {
  *(char *)output = (char)(*(const char *)input + *(const int *)context);
}

TEST(a_kernel_runs_in_stream_order) {
  int step = 3;
  assert_succeeds(upload(the.first));
  standin->launch(the.first, &(standin_kernel){add_step, &step, the.device, 1, the.device + 1, 1});
  assert_succeeds(download(the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(the.result[0], SOURCE_BYTE);
  assert_int_equal(the.result[1], SOURCE_BYTE + 3);
}

TEST(a_stream_that_nobody_waits_for_stays_short) {
  for (size_t i = 0; i < 20000; i++) {
    assert_succeeds(gpu_copy(the.device + i % BYTES, the.source, 1, the.first));
  }
  standin_entry last;
  assert_int_equal(standin->read_log(&last, 1), 1);
  assert_in_range(last.copies_pending, 100, 1000);
}

int check_schedules(void) {
  const struct CMUnitTest tests[] = {
      CHECK(late_work_runs_only_for_whoever_needs_it),
      CHECK(a_wait_for_an_event_leaves_later_work_pending),
      CHECK(eager_work_runs_at_once),
      CHECK(polls_end_after_runs_of_not_ready),
      CHECK(the_random_schedule_moves_pieces_and_replays),
      CHECK(a_stall_holds_up_only_its_own_stream),
      CHECK(allocation_and_free_wait_for_every_stream),
      CHECK(allocation_and_free_wait_for_another_device_only_with_peer_access),
      CHECK(queueing_can_block),
      CHECK(pageable_copies_may_wait_for_the_stream),
      CHECK(pageable_uploads_do_not_always_wait),
      CHECK(a_kernel_runs_in_stream_order),
      CHECK(a_stream_that_nobody_waits_for_stays_short),
  };
  return cmocka_run_group_tests_name("schedules", tests, NULL, NULL);
}
