// The rig on the stand-in plugin: programs in its little language, and functions for them to call.
#ifndef FERRY_TESTS_PJRT_STANDIN_RIG_H
#define FERRY_TESTS_PJRT_STANDIN_RIG_H

#include "pjrt/plugin/controls.h"
#include "pjrt/rig.h"

#define ON_VECTOR "tensor<4xi32> "
#define SEND(channel) "stablehlo.send <handle = " #channel "> "
#define RECEIVE(channel) "stablehlo.recv <handle = " #channel "> "
#define CUSTOM_CALL "stablehlo.custom_call "

#define plugin (plugin_get_controls())

// The teardown also fails if anything of the plugin's is left, and resets its controls.
int standin_teardown(void **state);
#define standin_test(function)                                                                     \
  cmocka_unit_test_setup_teardown(function, rig_setup, standin_teardown)

// A function that sets each result to the sum of its operands, plus the result's position from 1.
// It is registered under `name` until the test ends, and its calls are counted.
void register_sum(const char *name);
extern atomic_int sum_calls;

// The channels of one call. It points into itself, so it must not move.
typedef struct call_channels {
  ferry_call_site_options site;
  ferry_channels_options options;
  int64_t ids[2][2];
} call_channels;

// The operands' channels count up from `first_id`, and the results' from 10 more.
const ferry_channels_options *describe_call(call_channels *call, const char *function,
                                            const char *operands, const char *results,
                                            int64_t first_id);

#endif
