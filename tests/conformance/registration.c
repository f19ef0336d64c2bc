// Pinning memory that the caller has.
#include <stdlib.h>
#include <sys/mman.h>

#include "conformance/rig.h"

#define BYTES (64 * KIB)

static char *memory; // 4 * BYTES, shared as a loader's would be.

static int setup(void **state) {
  memory = mmap(NULL, 4 * BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return memory == MAP_FAILED ? -1 : rig_setup(state);
}

static int teardown(void **state) {
  int status = rig_teardown(state);
  munmap(memory, 4 * BYTES);
  return status;
}

static ferry_registration *pin(const void *data, size_t bytes) {
  ferry_registration *registration = NULL;
  assert_ok(ferry_pinned_register(rig.device, data, bytes, &registration));
  return registration;
}

static ferry_error *try_pin(const void *data, size_t bytes) {
  ferry_registration *registration = NULL;
  return ferry_pinned_register(rig.device, data, bytes, &registration);
}

static ferry_view view_at(void *data) {
  static const int64_t dims[] = {BYTES};
  return (ferry_view){.data = data, .type = FERRY_TYPE_U8, .rank = 1, .dims = dims};
}

// Sends the bytes at `data` to the device and back, and says whether that took any staging memory.
static bool is_staged(char *data) {
  ferry_shape *shape = rig_shape("u8[65536]");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  ferry_view view = view_at(memcpy(data, sent->views[0].data, BYTES));
  uint64_t acquisitions = rig_pinned_stats().acquisitions;
  ferry_event *event = NULL;
  assert_ok(ferry_buffer_upload_async(buffer, rig.stream, &view, 1, NULL, NULL, &event));
  assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
  ferry_event_release(event);
  memset(data, 0, BYTES);
  assert_ok(ferry_buffer_download(buffer, rig.stream, &view, 1, NULL));
  assert_memory_equal(data, sent->views[0].data, BYTES);
  return rig_pinned_stats().acquisitions > acquisitions;
}

static void registered_memory_is_copied_directly_at_any_alignment(void **state) {
  (void)state;
  char *data = memory + 13;
  assert_true(is_staged(data));
  ferry_registration *registration = pin(data, BYTES + 1);
  assert_false(is_staged(data));
  assert_false(is_staged(data + 1));
  assert_true(is_staged(data + 2));
  assert_true(is_staged(data - 1));
  assert_ok(ferry_pinned_unregister(registration));
  assert_true(is_staged(data));
  assert_counted(pageable_copies, 0);
}

static void it_is_counted_apart_from_the_pool(void **state) {
  (void)state;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = BYTES, .strict_pinning = 1});
  ferry_registration *registration = pin(memory, 2 * BYTES);
  assert_int_equal(rig_pinned_stats().registered_bytes, 2 * BYTES);
  assert_int_equal(rig_pinned_stats().reserved_bytes, 0);
  assert_ok(ferry_pinned_reserve(rig.manager, BYTES));
  assert_ok(ferry_manager_trim(rig.manager));
  assert_false(is_staged(memory));
  assert_fails(ferry_manager_destroy(rig.manager), FERRY_FAILED_PRECONDITION, "registrations");
  assert_ok(ferry_pinned_unregister(registration));
  assert_int_equal(rig_pinned_stats().registered_bytes, 0);
}

static void a_repeat_shares_the_registration_even_from_another_manager(void **state) {
  (void)state;
  ferry_manager *other = NULL;
  ferry_device *device = NULL;
  assert_ok(ferry_manager_create(rig.platform, NULL, &other));
  assert_ok(ferry_manager_device(other, ferry_manager_device_count(other) - 1, &device));
  rig_count_from_here();
  ferry_registration *first = NULL;
  assert_ok(ferry_pinned_register(device, memory, 2 * BYTES, &first));
  ferry_registration *repeat = pin(memory, 2 * BYTES);
  ferry_registration *part = pin(memory + BYTES, 1);
  assert_counted(pinned_allocations, 1);
  assert_ok(ferry_pinned_unregister(first));
  assert_ok(ferry_pinned_unregister(repeat));
  assert_false(is_staged(memory));
  assert_fails(ferry_manager_destroy(other), FERRY_FAILED_PRECONDITION, "registrations");
  assert_ok(ferry_pinned_unregister(part));
  assert_counted(pinned_frees, 1);
  assert_ok(ferry_manager_destroy(other));
}

static void any_other_overlap_is_refused(void **state) {
  (void)state;
  ferry_registration *registration = pin(memory + BYTES, BYTES);
  assert_fails(try_pin(memory, BYTES + 1), FERRY_ALREADY_EXISTS, "overlap");
  assert_fails(try_pin(memory + 2 * BYTES - 1, 2), FERRY_ALREADY_EXISTS, "overlap");
  assert_fails(try_pin(memory, 4 * BYTES), FERRY_ALREADY_EXISTS, "overlap");
  assert_false(is_staged(memory + BYTES));
  assert_ok(ferry_pinned_unregister(registration));
}

static size_t locked_kib(void) {
  FILE *status = fopen("/proc/self/status", "re");
  assert_non_null(status);
  char line[256];
  while (fgets(line, sizeof line, status) != NULL && strncmp(line, "VmLck:", 6) != 0) {
  }
  assert_int_equal(fclose(status), 0);
  return strtoul(line + 6, NULL, 10);
}

static void neighbours_in_one_page_are_independent(void **state) {
  (void)state;
  size_t locked_before = locked_kib();
  ferry_registration *upper = pin(memory + BYTES + 100, BYTES);
  size_t locked_for_upper = locked_kib();
  ferry_registration *lower = NULL;
  ferry_error *error = ferry_pinned_register(rig.device, memory + 100, BYTES, &lower);
  if (error != NULL &&
      rig.platform != FERRY_PLATFORM_HOST) { // A driver may refuse to share a page.
    assert_fails(error, FERRY_ALREADY_EXISTS, "cannot register");
  } else {
    assert_ok(error);
    assert_false(is_staged(memory + 100));
  }
  assert_ok(ferry_pinned_unregister(lower));
  assert_false(is_staged(memory + BYTES + 100));
  assert_int_equal(locked_kib(), locked_for_upper);
  assert_ok(ferry_pinned_unregister(upper));
  assert_int_equal(locked_kib(), locked_before);
}

static void memory_that_is_pinned_already_is_left_alone(void **state) {
  (void)state;
  ferry_block *block = NULL;
  rig_restart((ferry_manager_options){.pinned_limit_bytes = BYTES});
  assert_ok(ferry_pinned_acquire(rig.manager, BYTES, &block));
  if (!ferry_block_is_pinned(block)) { // An ordinary user may lock very little.
    ferry_block_release(block);
    skip();
  }
  char *data = ferry_block_data(block);
  assert_ok(ferry_pinned_unregister(pin(data, BYTES)));
  assert_fails(try_pin(data + 1, BYTES), FERRY_ALREADY_EXISTS, "pinned already");
  assert_fails(try_pin(data - 1, BYTES), FERRY_ALREADY_EXISTS, "pinned already");
  assert_false(is_staged(data));
  ferry_block_release(block);
}

static void bad_ranges_are_refused_and_an_empty_one_is_not(void **state) {
  (void)state;
  assert_fails(try_pin(NULL, 1), FERRY_INVALID_ARGUMENT, "data");
  assert_fails(try_pin(memory, SIZE_MAX), FERRY_INVALID_ARGUMENT, "address space");
  assert_int_equal(mprotect(memory + BYTES, BYTES, PROT_NONE), 0);
  assert_fails(try_pin(memory, 3 * BYTES), FERRY_INVALID_ARGUMENT, "mapped and readable");
  assert_ok(ferry_pinned_unregister(pin(NULL, 0)));
  assert_ok(ferry_pinned_unregister(NULL));
}

static void a_read_only_mapping_is_pinned_or_named_as_the_cause(void **state) {
  (void)state;
  ferry_shape *shape = rig_shape("u8[65536]");
  value *sent = rig_value(shape, NULL, DENSE);
  // Its second half is read-only, and starts on a page even where pages have 64 KiB.
  ferry_view view = view_at(memcpy(memory + BYTES / 2, sent->views[0].data, BYTES));
  assert_int_equal(mprotect(memory + BYTES, BYTES, PROT_READ), 0);
  ferry_registration *registration = NULL;
  ferry_error *error = ferry_pinned_register(rig.device, view.data, BYTES, &registration);
  if (rig.standin != NULL && rig.platform == FERRY_PLATFORM_CUDA) {
    assert_fails(error, FERRY_UNIMPLEMENTED, "read-only");
  } else if (error != NULL && rig.platform != FERRY_PLATFORM_HOST) {
    assert_fails(error, ferry_error_code(error), "read-only");
  } else {
    assert_ok(error);
  }
  ferry_buffer *buffer = rig_buffer(shape);
  assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
  assert_holds(buffer, sent);
  assert_ok(ferry_pinned_unregister(registration));
}

static void a_refusal_by_the_driver_leaves_nothing_behind(void **state) {
  (void)state;
  rig_need_standin();
  standin_settings settings = rig.standin->settings();
  settings.fail_pinning = true;
  rig.standin->configure(&settings);
  assert_fails(try_pin(memory, BYTES), FERRY_RESOURCE_EXHAUSTED, "cannot register", "HostRegister");
  assert_int_equal(rig_pinned_stats().registered_bytes, 0);
  settings.fail_pinning = false;
  rig.standin->configure(&settings);
  assert_ok(ferry_pinned_unregister(pin(memory, 2 * BYTES)));
}

static void *unregister(void *registration) {
  ferry_error_destroy(ferry_pinned_unregister(registration));
  return NULL;
}

static void *upload_and_wait(void *buffer) {
  ferry_view view = view_at(memory);
  ferry_error_destroy(ferry_buffer_upload(buffer, rig.stream, &view, 1));
  return NULL;
}

// The stand-in reports memory that is unregistered before the copies that use it were waited for.
static void check_unregistering_waits(bool is_blocking) {
  rig_need_standin();
  ferry_shape *shape = rig_shape("u8[65536]");
  value *sent = rig_value(shape, NULL, DENSE);
  ferry_buffer *buffer = rig_buffer(shape);
  assert_true(is_staged(memory + BYTES)); // Nothing can be allocated during the stall.
  ferry_view view = view_at(memcpy(memory, sent->views[0].data, BYTES));
  ferry_registration *registration = pin(memory, 2 * BYTES);
  rig_stall();
  pthread_t uploader = {0};
  if (is_blocking) {
    uploader = start_thread(upload_and_wait, buffer);
  } else {
    assert_ok(ferry_buffer_upload_async(buffer, rig.stream, &view, 1, NULL, NULL, NULL));
  }
  rig.standin->await_blocked(1);
  rig_count_from_here();
  pthread_t closer = start_thread(unregister, registration);

  // Later transfers are staged from the moment that the closer waits.
  ferry_buffer *later = rig_buffer(shape);
  ferry_view other = view_at(memory + BYTES);
  uint64_t acquisitions = rig_pinned_stats().acquisitions;
  while (rig_pinned_stats().acquisitions == acquisitions) {
    assert_ok(ferry_buffer_upload(later, NULL, &other, 1));
  }
  assert_counted(pinned_frees, 0);
  rig_resume();
  join_thread(closer);
  if (is_blocking) {
    join_thread(uploader);
  }
  assert_counted(pinned_frees, 1);
  assert_holds(buffer, sent);
}

static void unregistering_waits_for_a_queued_copy(void **state) {
  (void)state;
  check_unregistering_waits(false);
}

static void unregistering_waits_for_another_threads_blocking_copy(void **state) {
  (void)state;
  check_unregistering_waits(true);
}

typedef struct attempts {
  ferry_registration *registration;
  ferry_error *pinning;
  ferry_error *unpinning;
} attempts;

static void attempt_both(void *context, const ferry_error *error) {
  (void)error;
  attempts *self = context;
  self->pinning = try_pin(memory + BYTES, BYTES);
  self->unpinning = ferry_pinned_unregister(self->registration);
}

static void both_calls_are_refused_in_a_completion(void **state) {
  (void)state;
  attempts self = {.registration = pin(memory, BYTES)};
  ferry_view view = view_at(memory);
  ferry_event *event = NULL;
  assert_ok(ferry_buffer_upload_async(rig_buffer(rig_shape("u8[65536]")), rig.stream, &view, 1,
                                      attempt_both, &self, &event));
  assert_ok(ferry_event_wait(event, FERRY_FOREVER, NULL));
  ferry_event_release(event);
  assert_fails(self.pinning, FERRY_FAILED_PRECONDITION, "completion");
  assert_fails(self.unpinning, FERRY_FAILED_PRECONDITION, "completion");
  assert_ok(ferry_pinned_unregister(self.registration));
}

static bool child_is_refused_and_leaves_it_pinned(void *registration) {
  return ferry_error_code(try_pin(memory + BYTES, 1)) == FERRY_FAILED_PRECONDITION &&
         ferry_pinned_unregister(registration) == NULL;
}

static void a_forked_child_does_not_touch_it(void **state) {
  (void)state;
  ferry_registration *registration = pin(memory, BYTES);
  assert_true(holds_in_child(child_is_refused_and_leaves_it_pinned, registration));
  assert_false(is_staged(memory));
  assert_ok(ferry_pinned_unregister(registration));
}

static void a_device_says_where_it_is(void **state) {
  (void)state;
  const char *address = ferry_device_pci_address(rig.device);
  if (rig.platform == FERRY_PLATFORM_HOST) {
    assert_string_equal(address, "");
    assert_int_equal(ferry_device_numa_node(rig.device), -1);
  } else if (rig.standin != NULL) {
    assert_string_equal(address, "0000:b0:00.0");
  } else {
    assert_true(strlen(address) >= strlen("0000:00:00.0"));
  }
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

DEFINE_GROUP(registration, TEST(registered_memory_is_copied_directly_at_any_alignment),
             TEST(it_is_counted_apart_from_the_pool),
             TEST(a_repeat_shares_the_registration_even_from_another_manager),
             TEST(any_other_overlap_is_refused), TEST(neighbours_in_one_page_are_independent),
             TEST(memory_that_is_pinned_already_is_left_alone),
             TEST(bad_ranges_are_refused_and_an_empty_one_is_not),
             TEST(a_read_only_mapping_is_pinned_or_named_as_the_cause),
             TEST(a_refusal_by_the_driver_leaves_nothing_behind),
             TEST(unregistering_waits_for_a_queued_copy),
             TEST(unregistering_waits_for_another_threads_blocking_copy),
             TEST(both_calls_are_refused_in_a_completion), TEST(a_forked_child_does_not_touch_it),
             TEST(a_device_says_where_it_is));
