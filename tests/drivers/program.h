// A test's part as XLA: it has streams of its own, and uses the device ends of feeds and callbacks.
#ifndef FERRY_TESTS_DRIVERS_PROGRAM_H
#define FERRY_TESTS_DRIVERS_PROGRAM_H

#include "conformance/rig.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define DRIVER_TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, program_teardown)

// Resumes and destroys the streams below and what program_create made, then tears down the rig.
int program_teardown(void **state);

#define SET(field, value)                                                                          \
  do {                                                                                             \
    standin_settings changed = rig.standin->settings();                                            \
    changed.field = (value);                                                                       \
    rig.standin->configure(&changed);                                                              \
  } while (0)

// Streams that ferry only borrows. The green one skips the test where the driver has none.
ferry_stream *borrow_stream(int device);
ferry_stream *borrow_green_stream(int device);
void destroy_borrowed(ferry_stream *stream);

// Two feeds and a callback that returns its operand, for one plain shape, with memory reserved.
typedef struct program {
  const ferry_shape *shape;
  const value *item;
  ferry_buffer *operand; // Starts out holding the item.
  ferry_buffer *result;
  ferry_infeed *infeed;
  ferry_outfeed *outfeed;
  ferry_call_site *site;
} program;

// A test may make one, which lives until its teardown.
const program *program_create(const ferry_shape *shape);

// The host's ends. A take checks that the message is the item.
void program_put(const program *self);
void program_take(const program *self);

// The device's ends: the read and the call fill `result`, and the write and the call use `operand`.
void program_read(const program *self, ferry_stream *stream);
void program_write(const program *self, ferry_stream *stream);
void program_call(const program *self, ferry_stream *stream);

// Checks that the result is the item, and then zeroes it.
void program_check_result(const program *self, ferry_stream *stream);

// Sends the item through both feeds, the callback, and each kind of transfer. `stream` may be null.
void program_run(const program *self, ferry_stream *stream);

// Sums a counter over the calls that ferry's own threads have made.
#define COUNTED_ON_FERRYS_THREADS(field) sum_over_ferrys_threads(offsetof(standin_counters, field))
uint64_t sum_over_ferrys_threads(size_t offset);

#endif
