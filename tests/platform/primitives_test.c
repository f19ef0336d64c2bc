// What driver.h promises on every platform.

#include "platform/rig.h"

static uint8_t pattern_at(size_t index) {
  return (uint8_t)(index % 251 + 1);
}

static void write_pattern(uint8_t *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    bytes[i] = pattern_at(i);
  }
}

static void assert_pattern(const uint8_t *bytes, size_t first, size_t end) {
  while (first < end && bytes[first] == pattern_at(first)) {
    first++;
  }
  assert_int_equal(first, end);
}

// Leaves the pattern on the device, and zeros in the pinned memory.
static void upload_pattern(void) {
  write_pattern(pinned_memory, RIG_BYTES);
  assert_ok(rig_upload(0, RIG_BYTES));
  assert_ok(driver->stream_synchronize(context, stream));
  memset(pinned_memory, 0, RIG_BYTES);
}

static void the_device_is_described(void **state) {
  (void)state;
  assert_int_equal(driver->platform, rig_platform());
  assert_int_equal(driver->capabilities.cpu_addresses_memory, standin == NULL);
  assert_int_equal(driver->capabilities.allocates_without_wait, standin == NULL);
  assert_int_equal(driver->capabilities.copies_unpinned_memory, standin == NULL);
  assert_int_equal(driver->launch != NULL, standin == NULL);
  assert_ptr_equal(context->driver, driver);
  assert_int_equal(context->ordinal, RIG_ORDINAL);
  assert_true(context->name[0] != '\0' && context->memory_bytes >= RIG_BYTES);
  assert_int_equal((uintptr_t)device_memory % 256, 0);
  assert_int_equal((uintptr_t)pinned_memory % 256, 0);

  const fy_driver *again = NULL;
  assert_ok(fy_driver_load(driver->platform, &again));
  assert_ptr_equal(again, driver);
  fy_context *absent = NULL;
  assert_fails(driver->open(driver, -1, &absent), FERRY_INVALID_ARGUMENT, "device -1");
}

static void bytes_pass_in_all_three_directions(void **state) {
  (void)state;
  const size_t sizes[] = {1, 4097, RIG_BYTES / 2};
  upload_pattern();
  for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
    fy_copy within = {device_memory + RIG_BYTES / 2, device_memory, sizes[i]};
    assert_ok(driver->copy(context, stream, FY_DEVICE_TO_DEVICE, &within, 1));
    assert_ok(rig_download(RIG_BYTES / 2, sizes[i]));
    assert_ok(driver->stream_synchronize(context, stream));
    assert_pattern(pinned_memory + RIG_BYTES / 2, 0, sizes[i]);
  }
}

static void pageable_memory_is_copied_too(void **state) {
  (void)state;
  static uint8_t source[100000];
  static uint8_t destination[sizeof source];
  write_pattern(source, sizeof source);
  fy_copy up = {device_memory, source, sizeof source};
  fy_copy down = {destination, device_memory, sizeof source};
  assert_ok(driver->copy(context, stream, FY_HOST_TO_DEVICE, &up, 1));
  assert_ok(driver->copy(context, stream, FY_DEVICE_TO_HOST, &down, 1));
  assert_ok(driver->stream_synchronize(context, stream));
  assert_memory_equal(destination, source, sizeof source);
}

static void download_in_pieces(size_t count) {
  enum {
    PIECE = 13,
  };
  static fy_copy copies[4096];
  for (size_t i = 0; i < count; i++) {
    copies[i] = (fy_copy){pinned_memory + i * PIECE, device_memory + i * PIECE, PIECE};
  }
  assert_ok(driver->copy(context, stream, FY_DEVICE_TO_HOST, copies, count));
  memset(copies, 0, sizeof copies); // The list is only borrowed for the call.
  assert_ok(driver->stream_synchronize(context, stream));
  assert_pattern(pinned_memory, 0, count * PIECE);
  assert_int_equal(pinned_memory[count * PIECE], 0);
}

static void many_copies_go_in_batches_where_the_driver_has_that(void **state) {
  (void)state;
  const size_t counts[] = {0, 1, 2, 1024, 1025, 4096};
  for (size_t i = 0; i < sizeof counts / sizeof counts[0]; i++) {
    upload_pattern();
    uint64_t before = standin ? standin->counters().copy_submissions : 0;
    download_in_pieces(counts[i]);
    if (standin != NULL) {
      bool is_batch = counts[i] > 1 && standin->personality().has_batch_copy;
      size_t batches = (counts[i] + STANDIN_LARGEST_BATCH - 1) / STANDIN_LARGEST_BATCH;
      assert_int_equal(standin->counters().copy_submissions - before,
                       is_batch ? batches : counts[i]);
    }
  }
}

static void a_fill_sets_only_its_range(void **state) {
  (void)state;
  static const uint8_t zeros[100001];
  upload_pattern();
  assert_ok(driver->fill(context, stream, device_memory + 1, 0, 0));
  assert_ok(driver->fill(context, stream, device_memory + 3, 0, sizeof zeros));
  assert_ok(rig_download(0, RIG_BYTES));
  assert_ok(driver->stream_synchronize(context, stream));
  assert_pattern(pinned_memory, 0, 3);
  assert_memory_equal(pinned_memory + 3, zeros, sizeof zeros);
  assert_pattern(pinned_memory, 3 + sizeof zeros, RIG_BYTES);
}

static void an_event_does_not_wait_for_later_work(void **state) {
  (void)state;
  upload_pattern();
  assert_ok(rig_download(0, RIG_BYTES));
  assert_ok(driver->event_record(context, event, stream));
  rig_stall(stream);
  assert_ok(driver->event_synchronize(context, event));
  assert_pattern(pinned_memory, 0, RIG_BYTES);
  rig_resume(stream);
}

static void a_stream_waits_for_another_streams_event(void **state) {
  (void)state;
  ferry_stream *producer = NULL;
  assert_ok(driver->stream_create(context, true, &producer));
  upload_pattern();
  rig_stall(producer);
  assert_ok(driver->fill(context, producer, device_memory, 0, 8));
  assert_ok(driver->event_record(context, event, producer));
  assert_ok(driver->stream_wait(context, stream, event));
  assert_ok(rig_download(0, 16));
  rig_resume(producer);
  assert_ok(driver->stream_synchronize(context, stream));
  assert_memory_equal(pinned_memory, (uint8_t[8]){0}, 8);
  assert_pattern(pinned_memory, 8, 16);
  assert_ok(driver->stream_synchronize(context, producer));
  driver->stream_destroy(context, producer);
}

static void only_a_range_inside_one_pinned_allocation_is_pinned(void **state) {
  (void)state;
  static uint8_t ordinary[64];
  assert_true(driver->is_pinned(context, pinned_memory, RIG_BYTES));
  assert_true(driver->is_pinned(context, pinned_memory + RIG_BYTES - 1, 1));
  assert_false(driver->is_pinned(context, pinned_memory + 1, RIG_BYTES));
  assert_false(driver->is_pinned(context, pinned_memory - 1, 2));
  assert_false(driver->is_pinned(context, pinned_memory + 1, SIZE_MAX));
  assert_false(driver->is_pinned(context, ordinary, sizeof ordinary));
  assert_false(driver->is_pinned(context, device_memory, 1));
  assert_false(driver->is_pinned(context, NULL, 1));
}

static void pinned_memory_serves_every_device_until_it_is_freed(void **state) {
  (void)state;
  fy_context *other = NULL;
  void *blocks[5];
  assert_ok(driver->open(driver, 0, &other));
  for (size_t i = 0; i < 5; i++) {
    assert_ok(driver->pinned_allocate(other, 4096, &blocks[i]));
  }
  for (size_t freed = 0; freed < 5; freed++) {
    driver->pinned_free(other, blocks[freed], 4096);
    for (size_t i = 0; i < 5; i++) {
      assert_int_equal(driver->is_pinned(context, blocks[i], 4096), i > freed);
    }
  }
  driver->close(other);
}

static void running_out_of_memory_loses_nothing(void **state) {
  (void)state;
  void *data = &data;
  assert_fails(driver->device_allocate(context, (size_t)1 << 60, &data), FERRY_RESOURCE_EXHAUSTED,
               "1152921504606846976 bytes");
  assert_fails(driver->pinned_allocate(context, SIZE_MAX, &data), FERRY_RESOURCE_EXHAUSTED,
               "18446744073709551615 bytes");
  assert_ptr_equal(data, &data);
  upload_pattern();
}

static void a_stream_is_refused_by_other_devices(void **state) {
  (void)state;
  fy_context *other = NULL;
  int32_t ordinal = -1;
  assert_ok(driver->open(driver, 0, &other));
  assert_ok(driver->stream_check(context, stream, &(fy_stream_facts){0}));
  assert_fails(driver->stream_check(other, stream, &(fy_stream_facts){0}), FERRY_INVALID_ARGUMENT,
               "belongs to device 1, not to device 0");
  assert_ok(driver->stream_ordinal(driver, stream, &ordinal));
  assert_int_equal(ordinal, RIG_ORDINAL);
  driver->close(other);

  assert_ok(driver->open(driver, RIG_ORDINAL, &other));
  assert_ok(driver->stream_check(other, stream, &(fy_stream_facts){0}));
  driver->close(other);
}

static void default_streams_are_refused(void **state) {
  (void)state;
  int32_t ordinal = -1;
  for (uintptr_t handle = 0; handle <= 2; handle++) {
    assert_fails(driver->stream_check(context, (ferry_stream *)handle, &(fy_stream_facts){0}),
                 FERRY_INVALID_ARGUMENT, "default stream");
    assert_fails(driver->stream_ordinal(driver, (ferry_stream *)handle, &ordinal),
                 FERRY_INVALID_ARGUMENT, "default stream");
  }
  assert_int_equal(ordinal, -1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(the_device_is_described),
      rig_test(bytes_pass_in_all_three_directions),
      rig_test(pageable_memory_is_copied_too),
      rig_test(many_copies_go_in_batches_where_the_driver_has_that),
      rig_test(a_fill_sets_only_its_range),
      rig_test(an_event_does_not_wait_for_later_work),
      rig_test(a_stream_waits_for_another_streams_event),
      rig_test(only_a_range_inside_one_pinned_allocation_is_pinned),
      rig_test(pinned_memory_serves_every_device_until_it_is_freed),
      rig_test(running_out_of_memory_loses_nothing),
      rig_test(a_stream_is_refused_by_other_devices),
      rig_test(default_streams_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
