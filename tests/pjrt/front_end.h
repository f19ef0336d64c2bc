// What a front end does with PJRT calls of its own. It uses the plugin's client that is behind the
// rig's, so that one set of helpers serves a client that ferry made and one that it adopted.
#ifndef FERRY_TESTS_PJRT_FRONT_END_H
#define FERRY_TESTS_PJRT_FRONT_END_H

// This comes before ferry's header here, and after it in the library.
#include <pjrt_c_api.h>

#include "pjrt/rig.h"

extern const PJRT_Api *api;

// Takes the plugin's `error`, which may be null.
FERRY_CHECKED ferry_error *front_convert(PJRT_Error *error);

static inline void *front_set_size(void *args, size_t bytes) {
  return memcpy(args, &bytes, sizeof bytes);
}

// Both call the plugin with the arguments that `args` points to. The second asserts success.
#define TRY_PJRT(function, args)                                                                   \
  front_convert(api->function(front_set_size(args, function##_Args_STRUCT_SIZE)))
#define CALL_PJRT(function, args) assert_ok(TRY_PJRT(function, args))

// The first has ferry make the rig's client. The second makes the plugin's client, and has ferry
// adopt it.
int front_setup(void **state);
int front_setup_adopted(void **state);
int front_teardown(void **state);
#define front_test(function) cmocka_unit_test_setup_teardown(function, front_setup, front_teardown)
#define adopted_test(function)                                                                     \
  cmocka_unit_test_setup_teardown(function, front_setup_adopted, front_teardown)

// Another client like the rig's, for the caller to destroy.
PJRT_Client *front_create_client(void);
void front_destroy_client(PJRT_Client *client);

// It runs on any one device, and is destroyed when the test ends.
PJRT_LoadedExecutable *front_compile(const char *text);

// Launches it, and gives the event of its end.
FERRY_CHECKED ferry_error *front_launch(PJRT_LoadedExecutable *executable, size_t device,
                                        PJRT_Buffer *const *arguments, size_t count,
                                        PJRT_Buffer **out_results, PJRT_Event **out_event);
// The same, but waits for its end.
FERRY_CHECKED ferry_error *front_run(PJRT_LoadedExecutable *executable, size_t device,
                                     PJRT_Buffer *const *arguments, size_t count,
                                     PJRT_Buffer **out_results);
// Destroys `event`.
FERRY_CHECKED ferry_error *front_await(PJRT_Event *event);

// The plugin's own transfers of a vector with `length` elements.
PJRT_Buffer *front_upload(PJRT_Client *client, size_t device, PJRT_Buffer_Type type,
                          const void *values, int64_t length);
void front_download(PJRT_Buffer *buffer, void *values, size_t bytes);
void front_destroy(PJRT_Buffer *buffer);

// These two do the same for the rig's vectors. The second takes `buffer`.
PJRT_Buffer *front_vector(size_t device, const int32_t *values);
void front_assert_vector(PJRT_Buffer *buffer, const int32_t *expected);

// Registers FFI handlers that are not ferry's. "count_calls" counts its calls, and "give_up" fails
// with FERRY_DATA_LOSS and "the front end gave up". Both ignore their operands and results.
void front_register_handlers(void);
extern _Atomic int front_counted_calls;

#endif
