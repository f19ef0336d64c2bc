// What every conformance test starts with: a manager of its own on the platform under test, a
// device and a stream. The rig frees what it hands out, then checks that nothing is left.
#ifndef FERRY_TESTS_CONFORMANCE_RIG_H
#define FERRY_TESTS_CONFORMANCE_RIG_H

#include <semaphore.h>

#include "base/fixtures.h"
#include "conformance/value.h"
#include "ferry/ferry.h"
#include "standin/standin.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define MILLISECOND_NS INT64_C(1000000)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct test_group {
  const char *name;
  const struct CMUnitTest *tests;
  size_t count;
} test_group;

#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, rig_teardown)
#define DEFINE_GROUP(name, ...)                                                                    \
  static const struct CMUnitTest name##_list[] = {__VA_ARGS__};                                    \
  const test_group name##_group = {#name, name##_list, COUNT_OF(name##_list)}

typedef struct test_rig {
  ferry_platform platform;
  const standin_controls *standin; // Null on the host and on a real GPU.
  ferry_manager *manager;
  ferry_device *device;
  ferry_stream *stream;
  random_source random;
  captured_log log;
  bool is_stalled;
  sem_t resumed;
  struct owned *owned;
} test_rig;

extern test_rig rig;

int rig_setup(void **state);
int rig_teardown(void **state);

// Frees what the rig has handed out so far.
void rig_clear(void);

// The same, then starts again on a manager with these options. `struct_size` is filled in.
void rig_restart(ferry_manager_options options);

// Skips the test where there is no stand-in to observe or disturb.
void rig_need_standin(void);

ferry_shape *rig_shape(const char *text);
ferry_shape *rig_repeat(const char *leaf, size_t count); // A tuple of equal leaves.
ferry_buffer *rig_buffer(const ferry_shape *shape);
ferry_buffer *rig_buffer_holding(const ferry_shape *shape, const value *contents);
// One whose dynamic leaves have their sizes apart, as in a JAX program.
ferry_buffer *rig_padded_buffer(const ferry_shape *shape);
ferry_infeed *rig_infeed(ferry_infeed_options options);
ferry_outfeed *rig_outfeed(ferry_outfeed_options options);
value *rig_value(const ferry_shape *shape, const int64_t *dims, arrangement how);
value *rig_blank(const ferry_shape *shape, const int64_t *dims, arrangement how);
void *rig_memory(size_t bytes); // Zeroed.

// Device memory as it is once the rig's stream has drained.
void rig_peek(void *host, const void *device, size_t bytes);
void rig_poke(void *device, const void *host, size_t bytes);

// Holds up the rig's stream, as a long kernel would.
void rig_stall(void);
void rig_resume(void);

ferry_pinned_stats rig_pinned_stats(void);
ferry_feed_stats infeed_stats(ferry_infeed *feed);
ferry_feed_stats outfeed_stats(ferry_outfeed *feed);

// Clears the stand-in's counters, and asserts on them. Neither does anything without one.
void rig_count_from_here(void);
#define assert_counted(field, expected)                                                            \
  do {                                                                                             \
    if (rig.standin != NULL) {                                                                     \
      assert_int_equal(rig.standin->counters().field, (expected));                                 \
    }                                                                                              \
  } while (0)
#define assert_counted_on_this_thread(field, expected)                                             \
  do {                                                                                             \
    if (rig.standin != NULL) {                                                                     \
      assert_int_equal(rig.standin->thread_counters().field, (expected));                          \
    }                                                                                              \
  } while (0)

// Downloads the buffer behind the rig's stream, and compares its sizes and elements.
void assert_holds(ferry_buffer *buffer, const value *expected);

// The feeds' ends for a whole buffer or value, on the rig's stream and with no timeout.
ferry_error *put_value(ferry_infeed *feed, const ferry_shape *shape, const value *item);
ferry_error *read_into(ferry_infeed *feed, ferry_buffer *buffer);
ferry_error *write_from(ferry_outfeed *feed, ferry_buffer *buffer);
ferry_message *take_one(ferry_outfeed *feed);

// A ferry_completion_fn's context, which counts its calls and keeps the last code.
typedef struct completion {
  _Atomic int calls;
  ferry_code code;
  pthread_t thread;
} completion;

void note_completion(void *context, const ferry_error *error);
void await_completion(const completion *self);

#endif
