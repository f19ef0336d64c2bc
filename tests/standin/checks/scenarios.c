// Things that need a process of their own. The test program runs itself with one's name.
#include <sched.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "standin/checks/fixture.h"

static void count_devices(void) {
  int count = -1;
  int status = gpu_device_count(&count);
  printf("count %d, status %d\n", count, status);
}

static void initialize_and_count(void) {
  printf("init %d, ", gpu_init());
  count_devices();
}

static void leave_objects(void) {
  set_up(NULL);
}

static void leave_work(void) {
  set_up(NULL);
  standin->stall(the.first);
  assert_succeeds(upload(the.first));
}

static void call_at_exit(void) {
  assert_succeeds(gpu_init());
  assert_succeeds(atexit(count_devices));
}

static void use_default_stream(void) {
  set_up(NULL);
  (void)upload(NULL);
}

static void read_before_waiting(void) {
  set_up(NULL);
  assert_succeeds(download(the.first));
  printf("read %d\n", the.result[0]);
  standin->synchronize(the.first);
}

static int unguarded;

static int write_between_calls(void) {
  (void)gpu_stream_query(the.first);
  unguarded++;
  return gpu_stream_synchronize(the.first);
}

// The driver's own locking must not order the two writes.
static void race_around_calls(void) {
  background task;
  set_up(NULL);
  standin->stall(the.first);
  start(&task, write_between_calls);
  standin->await_blocked(1);
  (void)gpu_stream_query(the.second);
  unguarded++;
  standin->resume(the.first);
  assert_succeeds(finish(&task));
}

static atomic_bool has_waited;

static int wait_for_first(void) {
  int status = gpu_stream_synchronize(the.first);
  atomic_store_explicit(&has_waited, true, memory_order_relaxed); // So that this orders nothing.
  return status;
}

// A wait for the device orders work that another thread has already seen end.
static void wait_after_another_thread(void) {
  background task;
  void *page = NULL;
  set_up(NULL);
  assert_succeeds(gpu_allocate(&page, (size_t)2 << 20));
  assert_succeeds(download(the.first));
  start(&task, wait_for_first);
  while (!atomic_load_explicit(&has_waited, memory_order_relaxed)) {
    sched_yield();
  }
  assert_succeeds(gpu_free(page));
  printf("read %d\n", the.result[0]);
  assert_succeeds(finish(&task));
}

#define SCENARIO(name)                                                                             \
  { #name, name }

int play_scenario(const char *name) {
  static const struct {
    const char *name;
    void (*play)(void);
  } scenarios[] = {
      SCENARIO(count_devices),
      SCENARIO(initialize_and_count),
      SCENARIO(leave_objects),
      SCENARIO(leave_work),
      SCENARIO(call_at_exit),
      SCENARIO(use_default_stream),
      SCENARIO(read_before_waiting),
      SCENARIO(race_around_calls),
      SCENARIO(wait_after_another_thread),
  };
  for (size_t i = 0; i < sizeof scenarios / sizeof scenarios[0]; i++) {
    if (strcmp(scenarios[i].name, name) == 0) {
      scenarios[i].play();
      return EXIT_SUCCESS;
    }
  }
  print_error("there is no scenario %s\n", name);
  return EXIT_FAILURE;
}

outcome run_scenario(const char *name, const char *variable) {
  char program[4096] = "";
  assert_true(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
  char *arguments[] = {"env", (char *)variable, program, (char *)name, NULL};
  FILE *output = tmpfile();
  assert_non_null(output);
  posix_spawn_file_actions_t actions;
  assert_succeeds(posix_spawn_file_actions_init(&actions));
  assert_succeeds(posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO));
  assert_succeeds(posix_spawn_file_actions_adddup2(&actions, fileno(output), STDERR_FILENO));

  pid_t child;
  outcome result = {0};
  assert_succeeds(posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ));
  assert_int_equal(waitpid(child, &result.status, 0), child);
  assert_true(pread(fileno(output), result.output, sizeof result.output - 1, 0) >= 0);
  posix_spawn_file_actions_destroy(&actions);
  assert_succeeds(fclose(output));
  return result;
}
