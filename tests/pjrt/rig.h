// A client with two devices or four, on the plugin that FERRY_PJRT_PLUGIN names. With a stand-in
// driver that is a GPU's plugin.
#ifndef FERRY_TESTS_PJRT_RIG_H
#define FERRY_TESTS_PJRT_RIG_H

#include "ferry/ferry.h"
#include "ferry/pjrt.h"
#include "ferry/xla.h"
#include "support/check.h"

// Most programs here work on vectors of this many s32.
enum {
  LENGTH = 4
};
#define VECTOR(...) ((int32_t[LENGTH]){__VA_ARGS__})

typedef struct test_rig {
  const char *plugin_path;
  ferry_manager *manager;
  ferry_pjrt_client *client;
  ferry_device *devices[4];
} test_rig;

extern test_rig rig;

// The teardown fails if anything of the client's is still held.
int rig_setup(void **state);
int rig_setup_four(void **state);
int rig_teardown(void **state);
#define rig_test(function) cmocka_unit_test_setup_teardown(function, rig_setup, rig_teardown)
#define rig_test_on_four(function)                                                                 \
  cmocka_unit_test_setup_teardown(function, rig_setup_four, rig_teardown)

// A setup that makes the client in another way calls these before and after.
void rig_create_manager(size_t device_count);
void rig_list_devices(size_t device_count);

bool rig_is_gpu(void);

// Reads a file of tests/data/pjrt, into memory that the caller frees.
char *rig_read_file(const char *name, size_t *out_bytes);

// Takes `executable`, and gives what its serialized form loads as.
ferry_pjrt_executable *rig_reload(ferry_pjrt_executable *executable);

FERRY_CHECKED ferry_error *rig_try_compile(const char *text, uint64_t replicas,
                                           ferry_pjrt_executable **out_executable);

// What these four make is released when the test ends.
ferry_pjrt_executable *rig_compile(const char *text, uint64_t replicas);
const ferry_shape *rig_shape(const char *text);
ferry_infeed *rig_infeed(size_t device, const char *name);
ferry_outfeed *rig_outfeed(size_t device, const char *name);

// A vector in the caller's memory, as a view and as an argument, and a copy of one on a device.
ferry_view rig_view(int32_t *values);
#define FROM_HOST(values)                                                                          \
  ((ferry_pjrt_argument){.leaves = (ferry_view[]){rig_view(values)}, .leaf_count = 1})
ferry_buffer *rig_upload(size_t device, int32_t *values);
void rig_put(ferry_infeed *feed, int32_t *values);

// Runs a program to its end.
FERRY_CHECKED ferry_error *rig_run(ferry_pjrt_executable *executable,
                                   const ferry_pjrt_argument *arguments, size_t count,
                                   const ferry_pjrt_execute_options *options,
                                   ferry_buffer **out_results, size_t result_count);

// Takes `execution`, and gives its outcome.
FERRY_CHECKED ferry_error *rig_finish(ferry_pjrt_execution *execution, ferry_buffer **out_results,
                                      size_t count);

// Takes `buffer`.
void rig_assert_vector(ferry_buffer *buffer, const int32_t *expected);
void rig_assert_shape(const ferry_shape *shape, const char *expected);

#endif
