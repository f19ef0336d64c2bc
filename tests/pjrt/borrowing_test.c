// What no real plugin shows about wrapped buffers, on the stand-in plugin.
#include <pthread.h>

#include "pjrt/standin_rig.h"

static ferry_buffer *make_result(void) {
  ferry_buffer *result;
  assert_ok(rig_run(rig_compile(ON_VECTOR, 0), &FROM_HOST(VECTOR(1, 2)), 1, NULL, &result, 1));
  return result;
}

static void *wrap_often(void *handle) {
  ferry_error *error = NULL;
  for (int i = 0; error == NULL && i < 2000; i++) {
    ferry_buffer *buffer = NULL;
    error = ferry_pjrt_buffer_wrap(rig.client, handle, NULL, FERRY_FOREVER, NULL, &buffer);
    ferry_buffer_release(buffer);
  }
  return error;
}

// Like XLA, the stand-in counts external references with no lock. A wrong count fails the teardown.
static void threads_may_wrap_one_buffer_at_once(void **state) {
  (void)state;
  ferry_buffer *owner = make_result();
  PJRT_Buffer *handle = ferry_pjrt_buffer_handle(rig.client, owner);
  pthread_t other;
  assert_int_equal(pthread_create(&other, NULL, wrap_often, handle), 0);
  assert_ok(wrap_often(handle));
  void *error;
  assert_int_equal(pthread_join(other, &error), 0);
  assert_ok(error);
  rig_assert_vector(owner, VECTOR(1, 2));
}

static void what_ferry_cannot_describe_is_refused(void **state) {
  (void)state;
  ferry_buffer *owner = make_result();
  PJRT_Buffer *handle = ferry_pjrt_buffer_handle(rig.client, owner);
  plugin->buffer_type = 99;
  assert_fails(wrap_often(handle), FERRY_UNIMPLEMENTED, "element type, PJRT's number 99");
  plugin->buffer_type = PJRT_Buffer_Type_F64;
  assert_fails(wrap_often(handle), FERRY_UNIMPLEMENTED,
               "it has 16 bytes, and a dense f64[4]{0} has 32");
  plugin->buffer_tiles = 1;
  assert_fails(wrap_often(handle), FERRY_UNIMPLEMENTED, "tiles");
  ferry_buffer_release(owner);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      standin_test(threads_may_wrap_one_buffer_at_once),
      standin_test(what_ferry_cannot_describe_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
