// Runs the functions that docs/callbacks.md shows, on the host platform.
#include "callbacks_page.h"
#include "support/check.h"

#define LENGTH 100

static float ramp[LENGTH]; // From -50 up.
static ferry_device *device;

static ferry_shape *shape_of(const char *text) {
  ferry_shape *shape = NULL;
  assert_ok(ferry_shape_parse(text, strlen(text), &shape));
  return shape;
}

static ferry_buffer *buffer_of(const char *text) {
  ferry_shape *shape = shape_of(text);
  ferry_buffer *buffer = NULL;
  assert_ok(ferry_buffer_allocate(device, shape, NULL, &buffer));
  ferry_shape_release(shape);
  return buffer;
}

static ferry_buffer *ramp_in(const char *text, int64_t count) {
  ferry_buffer *buffer = buffer_of(text);
  ferry_view view = {ramp, FERRY_TYPE_F32, 1, &count, NULL};
  assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
  return buffer;
}

static void assert_holds(ferry_buffer *buffer, const float *values, int64_t count) {
  float received[LENGTH];
  ferry_view room = {received, FERRY_TYPE_F32, 1, (int64_t[]){LENGTH}, NULL};
  int64_t live = 0;
  assert_ok(ferry_buffer_download(buffer, NULL, &room, 1, &live));
  assert_int_equal(live, count);
  assert_memory_equal(received, values, (size_t)count * sizeof *values);
}

static void check_call_once_keeps(int64_t count) {
  ferry_buffer *operand = ramp_in("f32[100]", LENGTH);
  ferry_buffer *result = buffer_of("f32[<=100]");
  assert_ok(call_once(device, NULL, operand, result));
  assert_holds(result, &ramp[LENGTH - count], count);
  ferry_buffer_release(operand);
  ferry_buffer_release(result);
}

static void the_host_callback(void **state) {
  (void)state;
  float limit = 40;
  ferry_function *function = NULL;
  assert_ok(register_keep_above(&limit, &function));
  check_call_once_keeps(9);
  ferry_function_unregister(function);
}

static void the_plain_callback(void **state) {
  (void)state;
  ferry_function_options options = {sizeof options, "keep_above", .plain_callback = keep_positive};
  ferry_function *function = NULL;
  assert_ok(ferry_function_register(&options, &function));
  check_call_once_keeps(49);
  ferry_function_unregister(function);
}

void launch_dilate(ferry_stream *stream, const void *in, void *out, void *scratch, int64_t count) {
  assert_null(stream);
  assert_non_null(scratch);
  for (int64_t i = 0; i < count; i++) {
    ((float *)out)[i] = ((const float *)in)[i / 2];
  }
}

static void the_kernel(void **state) {
  (void)state;
  ferry_function_options kernel = {sizeof kernel, "dilate", .kernel = dilate};
  ferry_function *function = NULL;
  assert_ok(ferry_function_register(&kernel, &function));
  ferry_buffer *operand = ramp_in("f32[<=10]", 2);
  ferry_buffer *result = buffer_of("f32[<=20]");
  ferry_call_site_options options = {sizeof options, "dilate", ferry_buffer_shape(operand),
                                     ferry_buffer_shape(result), .kind = FERRY_CALL_DEVICE};
  ferry_call_site *site = NULL;
  assert_ok(ferry_call_site_create(&options, &site));
  assert_ok(ferry_call_site_run(site, device, NULL, ferry_buffer_leaves(operand), 1,
                                ferry_buffer_leaves(result), 1));
  assert_holds(result, (float[]){-50, -50, -49, -49}, 4);
  ferry_call_site_destroy(site);
  ferry_buffer_release(operand);
  ferry_buffer_release(result);
  ferry_function_unregister(function);
}

static ferry_error *keep_chunk(void *room, const void *chunk, size_t bytes) {
  memcpy(room, chunk, bytes);
  return NULL;
}

static void the_channels(void **state) {
  (void)state;
  float limit = 46;
  ferry_function *function = NULL;
  assert_ok(register_keep_above(&limit, &function));
  ferry_shape *operand = shape_of("f32[100]");
  ferry_shape *result = shape_of("f32[<=100]");
  ferry_call_site_options site = {sizeof site, "keep_above", operand, .result_shape = result};
  ferry_channels_options options = {sizeof options, &site, (int64_t[]){1},
                                    .result_ids = (int64_t[]){2}};
  ferry_channels *channels = NULL;
  assert_ok(ferry_channels_create(device, &options, &channels));

  struct {
    float values[LENGTH];
    int32_t live;
  } received = {0};
  ferry_receiver receiver = {sizeof receiver, sizeof received, 0, keep_chunk, &received};
  assert_ok(exchange(channels, ramp, &receiver));
  assert_int_equal(received.live, 3);
  assert_memory_equal(received.values, ((float[]){47, 48, 49}), 3 * sizeof(float));

  ferry_channels_destroy(channels);
  ferry_shape_release(operand);
  ferry_shape_release(result);
  ferry_function_unregister(function);
}

static int set_up(void **state) {
  (void)state;
  for (int i = 0; i < LENGTH; i++) {
    ramp[i] = (float)(i - 50);
  }
  ferry_manager *manager = NULL;
  assert_ok(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  assert_ok(ferry_manager_device(manager, 0, &device));
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_host_callback),
      cmocka_unit_test(the_plain_callback),
      cmocka_unit_test(the_kernel),
      cmocka_unit_test(the_channels),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
