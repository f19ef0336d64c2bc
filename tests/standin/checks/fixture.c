#include "standin/checks/fixture.h"

#include <stdlib.h>

const standin_controls *standin;
fixture the;

void check_caught(const standin_misuse *expected, size_t count, const char *file, int line) {
  standin_violation found[8];
  size_t found_count = standin->take_violations(found, 8);
  bool matches = found_count == count;
  for (size_t i = 0; matches && i < count; i++) {
    matches = found[i].misuse == expected[i];
  }
  if (!matches) {
    print_error("expected %zu violations, found %zu\n", count, found_count);
    for (size_t i = 0; i < found_count && i < 8; i++) {
      print_error("  %d: %s\n", found[i].misuse, found[i].message);
    }
    _fail(file, line);
  }
}

int set_up(void **state) {
  (void)state;
  standin->reset();
  standin->set_current(0);
  assert_succeeds(gpu_init());
  assert_succeeds(gpu_stream_create(&the.first, GPU_NON_BLOCKING));
  assert_succeeds(gpu_stream_create(&the.second, GPU_NON_BLOCKING));
  assert_succeeds(gpu_event_create(&the.event));
  assert_succeeds(gpu_allocate((void **)&the.device, BYTES));
  assert_succeeds(gpu_allocate_pinned((void **)&the.source, BYTES));
  assert_succeeds(gpu_allocate_pinned((void **)&the.result, BYTES));
  memset(the.source, SOURCE_BYTE, BYTES);
  standin->clear_counters();
  return 0;
}

int tear_down(void **state) {
  (void)state;
  standin->reset();
  standin->synchronize(the.first);
  standin->synchronize(the.second);
  assert_succeeds(gpu_event_destroy(the.event));
  assert_succeeds(gpu_stream_destroy(the.first));
  assert_succeeds(gpu_stream_destroy(the.second));
  assert_succeeds(gpu_free(the.device));
  assert_succeeds(gpu_free_pinned(the.source));
  assert_succeeds(gpu_free_pinned(the.result));
  standin->check_leaks();
  standin->check_restored();
  assert_nothing_caught();
  return 0;
}

int hip_major(void) {
  standin_personality personality = standin->personality();
  return personality.vendor == STANDIN_HIP ? personality.major : 0;
}

RACES_ON_PURPOSE size_t count_on_host(const void *data, size_t bytes, int value) {
  size_t count = 0;
  for (size_t i = 0; i < bytes; i++) {
    count += ((const unsigned char *)data)[i] == value;
  }
  return count;
}

size_t count_on_device(const void *data, size_t bytes, int value) {
  char copy[BYTES];
  assert_in_range(bytes, 1, sizeof copy);
  standin->peek(copy, data, bytes);
  return count_on_host(copy, bytes, value);
}

int upload(void *stream) {
  return gpu_copy(the.device, the.source, BYTES, stream);
}

int download(void *stream) {
  return gpu_copy(the.result, the.device, BYTES, stream);
}

static void *run_task(void *argument) {
  background *task = argument;
  standin->set_current(0);
  task->status = task->call();
  return NULL;
}

void start(background *task, int (*call)(void)) {
  task->call = call;
  assert_succeeds(pthread_create(&task->thread, NULL, run_task, task));
}

int finish(background *task) {
  assert_succeeds(pthread_join(task->thread, NULL));
  return task->status;
}

void assert_blocks(int (*call)(void)) {
  background task;
  standin->stall(the.first);
  start(&task, call);
  standin->await_blocked(1);
  standin->resume(the.first);
  assert_succeeds(finish(&task));
}

int main(int argc, char **argv) {
  standin = standin_open();
  if (standin == NULL) {
    print_error("FERRY_STANDIN must name a personality\n");
    return EXIT_FAILURE;
  }
  if (argc > 1) {
    return play_scenario(argv[1]);
  }
  if (standin->personality().major == 0) {
    return check_vendor();
  }
  int failures = check_schedules() + check_hardware() + check_events() + check_memory() +
                 check_ordering() + check_handles() + check_host_functions() + check_captures() +
                 check_faults() + check_accounts() + check_process() + check_vendor();
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
