// What each check of the stand-ins starts with, and how it asks what was caught.
#ifndef STANDIN_CHECKS_FIXTURE_H
#define STANDIN_CHECKS_FIXTURE_H

#include <pthread.h>

#include "standin/checks/gpu.h"
#include "support/check.h"

#define BYTES 4096
#define SOURCE_BYTE 0x5A

// On device 0, which is current. The teardown fails on a violation or a leak that is left.
typedef struct fixture {
  void *first;
  void *second;
  void *event;
  char *device;
  char *source; // Pinned, and full of SOURCE_BYTE.
  char *result; // Pinned.
} fixture;

extern const standin_controls *standin;
extern fixture the;

int set_up(void **state);
int tear_down(void **state);
#define CHECK(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
#define TEST(name) static void name(__attribute__((unused)) void **state)

// For code that touches the memory of a pending copy, which ThreadSanitizer would catch as well.
#define RACES_ON_PURPOSE __attribute__((no_sanitize("thread")))

#define assert_succeeds(call) assert_int_equal((call), 0)

// The violations since the last assertion must be exactly these.
#define assert_caught(...)                                                                         \
  check_caught((const standin_misuse[]){__VA_ARGS__},                                              \
               sizeof((standin_misuse[]){__VA_ARGS__}) / sizeof(standin_misuse), __FILE__,         \
               __LINE__)
#define assert_nothing_caught() check_caught(NULL, 0, __FILE__, __LINE__)
void check_caught(const standin_misuse *expected, size_t count, const char *file, int line);

// Whether the call is a violation that makes it fail, or one that it is silent about.
#define assert_refused(call, misuse) (assert_int_not_equal((call), 0), assert_caught(misuse))
#define assert_silent(call, misuse) (assert_succeeds(call), assert_caught(misuse))

#define SET(field, value)                                                                          \
  do {                                                                                             \
    standin_settings changed = standin->settings();                                                \
    changed.field = (value);                                                                       \
    standin->configure(&changed);                                                                  \
  } while (0)

// The major version, or 0 on CUDA.
int hip_major(void);

size_t count_on_host(const void *data, size_t bytes, int value);
size_t count_on_device(const void *data, size_t bytes, int value);

// Queues the fixture's source into its device memory, or that into its result.
int upload(void *stream);
int download(void *stream);

// A call on a thread of its own, with device 0 current.
typedef struct background {
  pthread_t thread;
  int (*call)(void);
  int status;
} background;
void start(background *task, int (*call)(void));
int finish(background *task);

// With the first stream stalled, the call must block, and succeed once that stream is resumed.
void assert_blocks(int (*call)(void));

// Runs a scenario in a new process and gives its wait status and all that it printed.
typedef struct outcome {
  int status;
  char output[8192];
} outcome;
outcome run_scenario(const char *name, const char *variable);
int play_scenario(const char *name);

int check_schedules(void);
int check_hardware(void);
int check_events(void);
int check_memory(void);
int check_ordering(void);
int check_handles(void);
int check_host_functions(void);
int check_captures(void);
int check_faults(void);
int check_accounts(void);
int check_process(void);
int check_vendor(void);

// Only on CUDA.
int check_green_contexts(void);
int check_kernels(void);
int check_under_xla(void);

#endif
