// What the tests of calls add to the conformance rig.
#ifndef FERRY_TESTS_CALLBACK_CALLS_H
#define FERRY_TESTS_CALLBACK_CALLS_H

#include "conformance/rig.h"

// Frees the functions, sites and channels below, then does the rig's teardown.
int calls_teardown(void **state);
#define CALL_TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, calls_teardown)

// The same without the rig's part.
void calls_clear(void);

void add_function(ferry_function_options options);
void add_callback(const char *name, ferry_function_fn *callback, void *context);
void add_kernel(const char *name, ferry_function_fn *kernel, void *context);

// A site and the buffers that it is run on. Null buffers have no leaves.
typedef struct program {
  ferry_call_site *site;
  ferry_buffer *operands;
  ferry_buffer *results;
} program;

// Takes the shapes from the buffers, and reserves room. The function is "f" unless one is named.
program program_of(ferry_buffer *operands, ferry_buffer *results, ferry_call_site_options options);
program program_for(ferry_call_kind kind, ferry_buffer *operands, ferry_buffer *results);

FERRY_CHECKED ferry_error *run_on(const program *self, ferry_stream *stream);
FERRY_CHECKED ferry_error *run(const program *self); // On the rig's stream.

ferry_buffer *compacted(const char *shape_text);
ferry_buffer *padded(const char *shape_text);

// Fills the buffer's first leaf from the front.
void poke(ferry_buffer *buffer, const void *bytes, size_t count);
void assert_bytes(const void *device, const void *expected, size_t count);
void *data_of(ferry_buffer *buffer);
void *sizes_of(ferry_buffer *buffer);

// From here on the stand-in counts afresh, and objects to allocation and to pageable copies.
void enter_steady_state(void);

// Callbacks. The first gives each operand back as a result; the second fails with "broken".
ferry_error *echo(void *context, ferry_call *call);
ferry_error *fail_call(void *context, ferry_call *call);

// Counts its calls in a size_t, as a callback or as a release hook.
ferry_error *count_call(void *count, ferry_call *call);
void count_release(void *count);

#endif
