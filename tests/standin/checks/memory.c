// Allocation, and the checks on a single copy.
#include <errno.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "standin/checks/fixture.h"

TEST(device_memory_cannot_be_read_by_the_cpu) {
  int ends[2];
  assert_succeeds(pipe(ends));
  // Straight to the kernel, which reports the fault that the CPU would take.
  assert_int_equal(syscall(SYS_write, ends[1], the.device, 1), -1);
  assert_int_equal(errno, EFAULT);
  assert_int_equal(syscall(SYS_write, ends[1], the.source, 1), 1);
  close(ends[0]);
  close(ends[1]);
}

TEST(fresh_memory_is_dirty_and_barely_aligned) {
  assert_int_equal(count_on_device(the.device, BYTES, STANDIN_DIRT), BYTES);
  assert_int_equal(count_on_host(the.result, BYTES, STANDIN_DIRT), BYTES);
  assert_int_equal((uintptr_t)the.device % 512, 256);
}

TEST(a_freed_address_is_issued_again) {
  void *freed = the.device;
  assert_succeeds(gpu_free(freed));
  assert_refused(upload(the.first), STANDIN_OUT_OF_BOUNDS);
  assert_succeeds(gpu_allocate((void **)&the.device, BYTES));
  assert_ptr_equal(the.device, freed);
}

TEST(a_copy_must_stay_inside_its_allocation) {
  assert_refused(gpu_copy(the.device + 1, the.source, BYTES, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_refused(gpu_copy(the.device - 1, the.source, 2, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_refused(gpu_copy(the.result, the.device + BYTES, 1, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_refused(gpu_copy(the.device, NULL, 1, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_refused(gpu_copy(the.device, the.source, SIZE_MAX, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_refused(gpu_fill(the.device, 0, BYTES + 1, the.first), STANDIN_OUT_OF_BOUNDS);
}

TEST(a_copy_must_not_cross_the_edge_of_a_pinned_range) {
  char buffer[300] = {0};
  assert_succeeds(gpu_register(buffer + 100, 100));
  assert_refused(gpu_copy(the.device, buffer + 150, 51, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_refused(gpu_copy(the.device, buffer + 99, 2, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_succeeds(gpu_copy(the.device, buffer + 100, 100, the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(standin->counters().pageable_copies, 0);
  assert_succeeds(gpu_unregister(buffer + 100));
}

TEST(a_copy_must_go_the_way_it_says) {
  assert_refused(gpu_upload(the.result, the.device, 1, the.first), STANDIN_WRONG_DIRECTION);
  assert_refused(gpu_upload(the.device, the.device + 1, 1, the.first), STANDIN_WRONG_DIRECTION);
  assert_refused(gpu_fill(the.result, 0, 1, the.first), STANDIN_WRONG_DIRECTION);
}

TEST(a_copy_must_not_overlap_itself) {
  assert_refused(gpu_copy(the.device, the.device + 7, 8, the.first), STANDIN_DEPENDENT_COPIES);
  assert_succeeds(gpu_copy(the.device, the.device + 8, 8, the.first));
}

TEST(rows_need_a_pitch_that_fits) {
  assert_refused(gpu_upload_rows(the.device, 7, the.source, 8, 2, the.first), STANDIN_BAD_PITCH);
  assert_refused(gpu_upload_rows(the.device, (size_t)1 << 31, the.source, 8, 1, the.first),
                 STANDIN_BAD_PITCH);
  assert_succeeds(gpu_upload_rows(the.device, 16, the.source, 8, 3, the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(the.device, BYTES, SOURCE_BYTE), 24);
  assert_int_equal(count_on_device(the.device + 32, 8, SOURCE_BYTE), 8);
}

TEST(pageable_copies_can_be_forbidden) {
  char pageable = 1;
  SET(forbid_pageable, true);
  assert_succeeds(upload(the.first));
  assert_silent(gpu_copy(the.device, &pageable, 1, the.first), STANDIN_PAGEABLE_COPY);
  assert_succeeds(gpu_stream_synchronize(the.first));
}

TEST(allocation_can_be_forbidden) {
  void *data;
  SET(forbid_allocation, true);
  assert_silent(gpu_allocate(&data, 1), STANDIN_ALLOCATION);
  assert_silent(gpu_free(data), STANDIN_ALLOCATION);
  assert_silent(gpu_allocate_pinned(&data, 1), STANDIN_ALLOCATION);
  assert_silent(gpu_free_pinned(data), STANDIN_ALLOCATION);
}

TEST(memory_runs_out) {
  void *data = NULL;
  char pageable = 0;
  SET(device_bytes, 2 * BYTES);
  SET(fail_pinning, true);
  assert_int_equal(gpu_allocate(&data, BYTES + 1), GPU_OUT_OF_MEMORY);
  assert_int_equal(gpu_allocate(&data, SIZE_MAX), GPU_OUT_OF_MEMORY);
  assert_int_equal(gpu_allocate_pinned(&data, 1), GPU_OUT_OF_MEMORY);
  assert_int_equal(gpu_register(&pageable, 1), GPU_OUT_OF_MEMORY);
  assert_null(data);
  assert_succeeds(gpu_allocate(&data, BYTES));
  assert_succeeds(gpu_free(data));
}

TEST(a_free_needs_the_base_of_a_live_block_of_its_kind) {
  void *data;
  assert_succeeds(gpu_allocate(&data, 1));
  assert_succeeds(gpu_free(data));
  assert_refused(gpu_free(data), STANDIN_BAD_FREE);
  assert_refused(gpu_free(the.device + 1), STANDIN_BAD_FREE);
  assert_refused(gpu_free_pinned(the.device), STANDIN_BAD_FREE);
  assert_refused(gpu_unregister(the.source), STANDIN_BAD_FREE);
}

TEST(a_range_is_registered_once_and_unregistered_by_its_base) {
  char buffer[2] = {0};
  assert_succeeds(gpu_register(buffer, 2));
  assert_int_equal(gpu_register(buffer + 1, 1), hip_major() > 0 ? 0 : 712);
  assert_caught(STANDIN_REGISTERED_TWICE);
  assert_refused(gpu_unregister(buffer + 1), STANDIN_BAD_FREE);
  assert_succeeds(gpu_unregister(buffer));
}

TEST(memory_in_use_must_not_be_freed_even_if_the_work_has_run) {
  for (standin_schedule schedule = STANDIN_LATE; schedule <= STANDIN_RANDOM; schedule++) {
    void *data;
    char buffer = 0;
    SET(schedule, schedule);
    assert_succeeds(gpu_allocate(&data, 1));
    assert_succeeds(gpu_fill(data, 0, 1, the.first));
    assert_silent(gpu_free(data), STANDIN_FREED_IN_USE);
    assert_succeeds(gpu_register(&buffer, 1));
    assert_succeeds(gpu_copy(the.device, &buffer, 1, the.first));
    assert_silent(gpu_unregister(&buffer), STANDIN_FREED_IN_USE);
    assert_succeeds(gpu_stream_synchronize(the.first));
  }
}

TEST(borrowed_memory_must_not_be_freed) {
  void *device = standin->device_allocate(0, 1);
  void *pinned = standin->pinned_allocate(1);
  assert_refused(gpu_free(device), STANDIN_DESTROYED_BORROWED);
  assert_refused(gpu_free_pinned(pinned), STANDIN_DESTROYED_BORROWED);
  standin->release(device);
  standin->release(pinned);
}

TEST(sizes_above_32_bits_are_whole) {
  const size_t bytes = ((size_t)1 << 32) + BYTES;
  char *large;
  assert_succeeds(gpu_allocate((void **)&large, bytes));
  assert_succeeds(gpu_copy(large + bytes - BYTES, the.source, BYTES, the.first));
  assert_refused(gpu_copy(large + bytes - 1, the.source, 2, the.first), STANDIN_OUT_OF_BOUNDS);
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(large + bytes - BYTES, BYTES, SOURCE_BYTE), BYTES);
  assert_int_equal(count_on_device(large, BYTES, STANDIN_DIRT), BYTES);
  assert_succeeds(gpu_free(large));
}

TEST(a_pinned_block_remembers_how_it_was_made) {
  standin_pinned_block block;
  char buffer[8] = {0};
  assert_false(standin->describe_pinned(the.device, &block));
  assert_false(standin->describe_pinned(buffer, &block));
  assert_true(standin->describe_pinned(the.source + 1, &block));
  assert_ptr_equal(block.base, the.source);
  assert_int_equal(block.bytes, BYTES);
  assert_int_equal(block.flags, GPU_PORTABLE);
  assert_false(block.is_registered);

  assert_succeeds(gpu_enter(1));
  assert_succeeds(gpu_register(buffer, sizeof buffer));
  assert_true(standin->describe_pinned(buffer, &block));
  assert_true(block.is_registered);
  assert_int_equal(block.device, 1);
  assert_succeeds(gpu_unregister(buffer));
  assert_succeeds(gpu_leave());
}

static int node_of(int (*allocate)(void **out, size_t bytes)) {
  void *data;
  standin_pinned_block block;
  assert_succeeds(allocate(&data, 1));
  assert_true(standin->describe_pinned(data, &block));
  assert_succeeds(gpu_free_pinned(data));
  return block.node;
}

TEST(hip_follows_the_threads_memory_policy_only_when_asked) {
  const unsigned long first_node = 1;
  if (syscall(SYS_set_mempolicy, MPOL_PREFERRED, &first_node, 2L) != 0) {
    skip(); // Containers often forbid it.
  }
  int unasked = node_of(gpu_allocate_pinned);
  int asked = node_of(gpu_allocate_pinned_by_policy);
  assert_succeeds(syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0L));
  assert_int_equal(unasked, hip_major() > 0 ? STANDIN_NODE_OF_DEVICE : 0);
  assert_int_equal(asked, 0);
  assert_int_equal(node_of(gpu_allocate_pinned_by_policy), STANDIN_ANY_NODE);
}

int check_memory(void) {
  const struct CMUnitTest tests[] = {
      CHECK(device_memory_cannot_be_read_by_the_cpu),
      CHECK(fresh_memory_is_dirty_and_barely_aligned),
      CHECK(a_freed_address_is_issued_again),
      CHECK(a_copy_must_stay_inside_its_allocation),
      CHECK(a_copy_must_not_cross_the_edge_of_a_pinned_range),
      CHECK(a_copy_must_go_the_way_it_says),
      CHECK(a_copy_must_not_overlap_itself),
      CHECK(rows_need_a_pitch_that_fits),
      CHECK(pageable_copies_can_be_forbidden),
      CHECK(allocation_can_be_forbidden),
      CHECK(memory_runs_out),
      CHECK(a_free_needs_the_base_of_a_live_block_of_its_kind),
      CHECK(a_range_is_registered_once_and_unregistered_by_its_base),
      CHECK(memory_in_use_must_not_be_freed_even_if_the_work_has_run),
      CHECK(borrowed_memory_must_not_be_freed),
      CHECK(sizes_above_32_bits_are_whole),
      CHECK(a_pinned_block_remembers_how_it_was_made),
      CHECK(hip_follows_the_threads_memory_policy_only_when_asked),
  };
  return cmocka_run_group_tests_name("memory", tests, NULL, NULL);
}
