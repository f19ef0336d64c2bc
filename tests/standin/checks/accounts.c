// The counters and the log, on one thread and on several.
#include <unistd.h>

#include "standin/checks/fixture.h"

TEST(copies_and_waits_are_counted) {
  char pageable[3] = {0};
  assert_succeeds(upload(the.first));
  assert_succeeds(gpu_copy(the.device, the.device + 8, 5, the.first));
  assert_succeeds(gpu_copy(pageable, the.device, 3, the.first));
  assert_succeeds(gpu_fill(the.device, 0, 1, the.first));
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_stream_wait(the.second, the.event));
  assert_succeeds(gpu_event_synchronize(the.event));
  assert_succeeds(gpu_event_query(the.event));
  assert_succeeds(gpu_stream_synchronize(the.second));

  standin_counters counted = standin->counters();
  const standin_counters expected = {
      .calls = 9,
      .host_waits = 2,
      .spinning_waits = 1,
      .polls = 1,
      .stream_waits = 1,
      .event_records = 1,
      .copy_submissions = 3,
      .copies = 3,
      .pageable_copies = 1,
      .bytes = {BYTES, 3, 5},
      .largest_copy_bytes = BYTES,
      .fills = 1,
  };
  assert_memory_equal(&counted, &expected, sizeof expected);
}

TEST(usage_leaves_out_what_is_borrowed) {
  void *borrowed = standin->pinned_allocate(100);
  void *own;
  assert_succeeds(gpu_allocate_pinned(&own, 10));
  assert_succeeds(gpu_free_pinned(own));

  standin_usage usage = standin->usage();
  const standin_usage expected = {
      .streams = 2,
      .events = 1,
      .device_blocks = 1,
      .device_bytes = BYTES,
      .pinned_blocks = 2,
      .pinned_bytes = 2 * BYTES,
      .peak_pinned_bytes = 2 * BYTES + 10,
  };
  assert_memory_equal(&usage, &expected, sizeof expected);
  assert_int_equal(standin->counters().pinned_allocations, 1);
  assert_int_equal(standin->counters().pinned_frees, 1);
  standin->release(borrowed);
}

TEST(the_log_shows_a_pipeline) {
  assert_succeeds(gpu_copy(the.result, the.device, 8, the.first));
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_copy(the.result + 8, the.device + 8, 4, the.first));
  assert_succeeds(gpu_event_synchronize(the.event));

  standin_entry log[8];
  assert_int_equal(standin->read_log(log, 8), 4);
  assert_int_equal(log[1].what, STANDIN_COPY_QUEUED);
  assert_int_equal(log[1].direction, STANDIN_DEVICE_TO_HOST);
  assert_ptr_equal(log[1].stream, the.first);
  assert_ptr_equal(log[1].source, the.device + 8);
  assert_int_equal(log[1].bytes, 4);
  assert_int_equal(log[1].copies_pending, 2);
  assert_int_equal(log[2].what, STANDIN_COPY_RAN);
  assert_ptr_equal(log[2].destination, the.result);
  assert_int_equal(log[3].what, STANDIN_WAIT_ENDED);
  assert_int_equal(log[3].copies_pending, 1);
}

#define THREADS 4
#define ROUNDS 500

// Sends numbers up one shared stream and back down the other, and counts what went wrong.
static int make_round_trips(void) {
  int *host = standin->pinned_allocate(2 * sizeof(int));
  void *device = standin->device_allocate(0, sizeof(int));
  void *events[2];
  int faults = gpu_event_create(&events[0]) + gpu_event_create(&events[1]);
  for (int round = 0; faults == 0 && round < ROUNDS; round++) {
    host[0] = round;
    faults += gpu_copy(device, &host[0], sizeof(int), the.first);
    faults += gpu_event_record(events[0], the.first);
    faults += gpu_stream_wait(the.second, events[0]);
    faults += gpu_copy(&host[1], device, sizeof(int), the.second);
    faults += gpu_event_record(events[1], the.second);
    faults += gpu_event_synchronize(events[1]);
    faults += host[1] != round;
  }
  faults += standin->thread_counters().host_waits != ROUNDS;
  standin->release(host);
  standin->release(device);
  return faults + gpu_event_destroy(events[0]) + gpu_event_destroy(events[1]);
}

TEST(threads_share_streams_and_keep_their_own_counts) {
  for (standin_schedule schedule = STANDIN_LATE; schedule <= STANDIN_RANDOM; schedule++) {
    background tasks[THREADS];
    SET(schedule, schedule);
    standin->clear_counters();
    for (size_t i = 0; i < THREADS; i++) {
      start(&tasks[i], make_round_trips);
    }
    for (size_t i = 0; i < THREADS; i++) {
      assert_succeeds(finish(&tasks[i]));
    }
    assert_int_equal(standin->counters().host_waits, THREADS * ROUNDS);
    assert_int_equal(standin->thread_counters().host_waits, 0);
  }
}

static int upload_on_a_named_thread(void) {
  pthread_setname_np(pthread_self(), "uploader");
  return upload(the.first);
}

TEST(tallies_split_the_counts_by_thread_and_function) {
  background task;
  assert_succeeds(gpu_stream_synchronize(the.first));
  start(&task, upload_on_a_named_thread);
  assert_succeeds(finish(&task));
  assert_succeeds(upload(the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  standin->act_as_xla(true);
  assert_succeeds(gpu_stream_query(the.first));
  standin->act_as_xla(false);

  standin_tally tallies[3];
  assert_int_equal(standin->read_tallies(tallies, 3), 3);
  assert_string_equal(tallies[0].function,
                      hip_major() > 0 ? "hipStreamSynchronize" : "cuStreamSynchronize");
  assert_int_equal(tallies[0].thread, gettid());
  assert_int_equal(tallies[0].counters.calls, 2);
  assert_string_equal(tallies[1].thread_name, "uploader");
  assert_int_not_equal(tallies[1].thread, gettid());
  assert_int_equal(tallies[1].counters.bytes[STANDIN_HOST_TO_DEVICE], BYTES);
  assert_string_equal(tallies[2].function, tallies[1].function);
  standin->clear_counters();
  assert_int_equal(standin->read_tallies(NULL, 0), 0);
}

int check_accounts(void) {
  const struct CMUnitTest tests[] = {
      CHECK(copies_and_waits_are_counted),
      CHECK(usage_leaves_out_what_is_borrowed),
      CHECK(the_log_shows_a_pipeline),
      CHECK(threads_share_streams_and_keep_their_own_counts),
      CHECK(tallies_split_the_counts_by_thread_and_function),
  };
  return cmocka_run_group_tests_name("accounts", tests, NULL, NULL);
}
