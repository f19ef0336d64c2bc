// Accesses that nothing orders: between the host and a stream, and between two streams.
#include "standin/checks/fixture.h"

RACES_ON_PURPOSE TEST(a_source_must_not_change_while_its_copy_is_pending) {
  assert_succeeds(upload(the.first));
  the.source[BYTES / 3]++;
  assert_silent(gpu_stream_synchronize(the.first), STANDIN_SOURCE_CHANGED);
}

RACES_ON_PURPOSE TEST(a_destination_is_poison_until_its_copy_runs) {
  assert_succeeds(upload(the.first));
  assert_succeeds(download(the.first));
  assert_int_equal(count_on_host(the.result, BYTES, STANDIN_POISON), BYTES);
  the.result[BYTES - 1] = 0;
  assert_silent(gpu_stream_synchronize(the.first), STANDIN_DESTINATION_CHANGED);
  assert_memory_equal(the.result, the.source, BYTES);
}

RACES_ON_PURPOSE TEST(a_large_range_is_watched_at_both_ends) {
  const size_t bytes = ((size_t)3 << 20) + 1;
  char *host = standin->pinned_allocate(bytes);
  char *device = standin->device_allocate(0, bytes);
  assert_succeeds(gpu_copy(device, host, bytes, the.first));
  host[bytes - 1]++;
  assert_silent(gpu_stream_synchronize(the.first), STANDIN_SOURCE_CHANGED);

  assert_succeeds(gpu_copy(host, device, bytes, the.first));
  assert_int_equal((unsigned char)host[0], STANDIN_POISON);
  assert_int_equal((unsigned char)host[bytes - 1], STANDIN_POISON);
  assert_in_range(count_on_host(host, bytes, STANDIN_POISON), 2, bytes / 10);
  assert_succeeds(gpu_stream_synchronize(the.first));
  standin->release(host);
  standin->release(device);
}

TEST(one_stream_may_pass_bytes_through_the_same_host_memory) {
  const size_t half = BYTES / 2;
  assert_succeeds(gpu_copy(the.device, the.source, half, the.first));
  assert_succeeds(gpu_fill(the.device + half, 9, half, the.first));
  assert_succeeds(gpu_copy(the.source, the.device + half, half, the.first));
  assert_succeeds(gpu_copy(the.device + half, the.source, half, the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(the.device, half, SOURCE_BYTE), half);
  assert_int_equal(count_on_device(the.device + half, half, 9), half);
}

TEST(conflicting_streams_are_caught_on_every_schedule) {
  for (standin_schedule schedule = STANDIN_LATE; schedule <= STANDIN_RANDOM; schedule++) {
    SET(schedule, schedule);
    assert_succeeds(upload(the.first));
    assert_silent(download(the.second), STANDIN_UNORDERED_ACCESS);
    assert_succeeds(gpu_stream_synchronize(the.first));
    assert_silent(gpu_fill(the.device + BYTES - 1, 0, 1, the.first), STANDIN_UNORDERED_ACCESS);
    assert_succeeds(gpu_stream_synchronize(the.first));
    assert_succeeds(gpu_stream_synchronize(the.second));
  }
}

TEST(readers_and_neighbours_do_not_conflict) {
  assert_succeeds(gpu_copy(the.device, the.source, 8, the.first));
  assert_succeeds(gpu_copy(the.device + 8, the.source, 8, the.second));
  assert_nothing_caught();
}

TEST(an_event_orders_only_what_came_before_it) {
  assert_succeeds(gpu_fill(the.device, 1, 1, the.first));
  assert_succeeds(gpu_event_record(the.event, the.first));
  assert_succeeds(gpu_fill(the.device + 1, 1, 1, the.first));
  assert_succeeds(gpu_stream_wait(the.second, the.event));
  assert_succeeds(gpu_fill(the.device, 2, 1, the.second));
  assert_nothing_caught();
  assert_silent(gpu_fill(the.device + 1, 2, 1, the.second), STANDIN_UNORDERED_ACCESS);
}

TEST(order_passes_through_a_relay_and_the_host) {
  void *borrowed = standin->stream_create(0);
  void *relayed;
  assert_succeeds(gpu_event_create(&relayed));
  assert_succeeds(upload(borrowed));
  assert_succeeds(gpu_event_record(the.event, borrowed));
  assert_succeeds(gpu_stream_wait(the.first, the.event));
  assert_succeeds(gpu_event_record(relayed, the.first));
  assert_succeeds(gpu_event_synchronize(relayed));
  assert_succeeds(download(the.second));
  assert_succeeds(gpu_event_record(the.event, the.second));
  assert_nothing_caught();
  assert_succeeds(gpu_event_destroy(relayed));
  standin->stream_destroy(borrowed);
}

static void do_nothing(void *context, const void *input, void *output) {
  (void)context;
  (void)input;
  (void)output;
}

TEST(a_kernel_conflicts_like_a_copy) {
  standin->launch(the.first,
                  &(standin_kernel){.run = do_nothing, .input = the.device, .input_bytes = 1});
  assert_silent(upload(the.second), STANDIN_UNORDERED_ACCESS);
}

TEST(only_hip_promises_that_a_free_waits) {
  void *unrelated;
  assert_succeeds(gpu_allocate(&unrelated, 1));
  assert_succeeds(upload(the.first));
  assert_succeeds(gpu_free(unrelated));
  assert_succeeds(download(the.second));
  assert_int_equal(standin->take_violations(NULL, 0), hip_major() > 0 ? 0 : 1);
}

static void consume_on(void *stream) {
  standin->launch(stream, &(standin_kernel){NULL, NULL, the.device, 8, the.device + 8, 8});
}

TEST(reusing_what_a_consumers_kernel_has_yet_to_read_is_caught) {
  void *legacy = standin->default_stream(0);
  consume_on(legacy);
  assert_silent(gpu_copy(the.device, the.source, 8, the.first), STANDIN_UNORDERED_ACCESS);
  assert_succeeds(gpu_stream_synchronize(the.first));
  standin->synchronize(legacy);
  assert_int_equal(count_on_device(the.device + 8, 8, SOURCE_BYTE), 8);
}

TEST(an_event_on_the_legacy_stream_orders_a_consumers_kernel) {
  consume_on(standin->default_stream(0));
  assert_succeeds(gpu_event_record(the.event, hip_major() > 0 ? NULL : (void *)1));
  assert_succeeds(gpu_stream_wait(the.first, the.event));
  assert_succeeds(gpu_copy(the.device, the.source, 8, the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(the.device + 8, 8, STANDIN_DIRT), 8);
  assert_refused(gpu_event_record(the.event, (void *)2), STANDIN_DEFAULT_STREAM);
}

int check_ordering(void) {
  const struct CMUnitTest tests[] = {
      CHECK(a_source_must_not_change_while_its_copy_is_pending),
      CHECK(a_destination_is_poison_until_its_copy_runs),
      CHECK(a_large_range_is_watched_at_both_ends),
      CHECK(one_stream_may_pass_bytes_through_the_same_host_memory),
      CHECK(conflicting_streams_are_caught_on_every_schedule),
      CHECK(readers_and_neighbours_do_not_conflict),
      CHECK(an_event_orders_only_what_came_before_it),
      CHECK(order_passes_through_a_relay_and_the_host),
      CHECK(a_kernel_conflicts_like_a_copy),
      CHECK(only_hip_promises_that_a_free_waits),
      CHECK(reusing_what_a_consumers_kernel_has_yet_to_read_is_caught),
      CHECK(an_event_on_the_legacy_stream_orders_a_consumers_kernel),
  };
  return cmocka_run_group_tests_name("ordering", tests, NULL, NULL);
}
