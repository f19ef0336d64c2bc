// Tracing starts once in a process, so each run takes the name of one test.
#include <dlfcn.h>
#include <stdlib.h>

#include "base/fixtures.h"
#include "base/trace.h"
#include "ferry/ferry.h"
#include "platform/driver.h"
#include "platform/hidden_libraries.h"

#define NVTX_PROFILER PROFILERS "/lib/libprofiler_nvtx.so"
#define ROCTX_PROFILER PROFILERS "/lib/libroctx64.so.4"

static captured_log seen;

static void load_twice_and_trace(void) {
  const fy_driver *driver = NULL;
  assert_ok(fy_driver_load(FERRY_PLATFORM_HOST, &driver));
  assert_ok(fy_driver_load(FERRY_PLATFORM_HOST, &driver));
  const fy_trace_hooks *outer = fy_trace_begin("outer");
  fy_trace_end(fy_trace_begin("inner"));
  fy_trace_end(outer);
}

static void assert_traced_by(const char *path) {
  load_twice_and_trace();
  void *profiler = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
  assert_non_null(profiler);
  assert_string_equal(dlsym(profiler, "profiler_record"), "outer(inner())");
  assert_int_equal(seen.count, 0);
}

static void nvtx_comes_before_roctx(void **state) {
  (void)state;
  setenv("NVTX_INJECTION64_PATH", NVTX_PROFILER, 1);
  assert_traced_by(NVTX_PROFILER);
}

static void roctx_gets_ranges(void **state) {
  (void)state;
  assert_traced_by(ROCTX_PROFILER);
}

static ferry_error *do_nothing(void *context, ferry_call *call) {
  (void)context;
  (void)call;
  return NULL;
}

static void call_once(ferry_device *device, ferry_function_options function, ferry_call_kind kind) {
  function.struct_size = sizeof function;
  function.name = "traced";
  ferry_call_site_options place = {.struct_size = sizeof place, .function = "traced", .kind = kind};
  ferry_function *registered = NULL;
  ferry_call_site *site = NULL;
  assert_ok(ferry_function_register(&function, &registered));
  assert_ok(ferry_call_site_create(&place, &site));
  assert_ok(ferry_call_site_run(site, device, NULL, NULL, 0, NULL, 0));
  ferry_call_site_destroy(site);
  ferry_function_unregister(registered);
}

static void move_a_scalar(ferry_device *device, const ferry_shape *shape) {
  ferry_view view = {.data = &(int32_t){1}, .type = FERRY_TYPE_S32};
  ferry_buffer *buffer = NULL;
  ferry_infeed *in = NULL;
  ferry_outfeed *out = NULL;
  assert_ok(ferry_buffer_allocate(device, shape, NULL, &buffer));
  assert_ok(ferry_infeed_create(device, NULL, &in));
  assert_ok(ferry_outfeed_create(device, NULL, &out));
  const ferry_region *regions = ferry_buffer_leaves(buffer);
  assert_ok(ferry_buffer_upload(buffer, NULL, &view, 1));
  assert_ok(ferry_buffer_download(buffer, NULL, &view, 1, NULL));
  assert_ok(ferry_infeed_put(in, shape, &view, 1, 0, NULL));
  assert_ok(ferry_infeed_read(in, NULL, shape, regions, 1, 0, NULL));
  assert_ok(ferry_outfeed_write(out, NULL, shape, regions, 1, 0, 0, NULL));
  assert_ok(ferry_outfeed_get(out, &view, 1, NULL, 0, NULL));
  assert_fails(ferry_outfeed_get(out, &view, 1, NULL, 0, NULL), FERRY_DEADLINE_EXCEEDED, "timed");
  ferry_outfeed_release(out);
  ferry_infeed_release(in);
  ferry_buffer_release(buffer);
}

static void each_operation_is_a_range(void **state) {
  (void)state;
  ferry_manager *manager = NULL;
  ferry_device *device = NULL;
  ferry_shape *shape = NULL;
  assert_ok(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  assert_ok(ferry_manager_device(manager, 0, &device));
  assert_ok(ferry_shape_create_array(FERRY_TYPE_S32, 0, NULL, NULL, &shape));
  move_a_scalar(device, shape);
  ferry_shape_release(shape);
  call_once(device, (ferry_function_options){.callback = do_nothing}, FERRY_CALL_HOST);
  call_once(device, (ferry_function_options){.kernel = do_nothing}, FERRY_CALL_DEVICE);
  assert_string_equal(dlsym(dlopen(ROCTX_PROFILER, RTLD_NOW), "profiler_record"),
                      "ferry upload()ferry download()ferry infeed put()ferry infeed read()"
                      "ferry outfeed write()ferry outfeed get()ferry outfeed get()"
                      "ferry host callback()ferry device call()");
}

static void other_settings_load_nothing(void **state) {
  (void)state;
  unsetenv("FERRY_TRACE");
  load_twice_and_trace();
  setenv("FERRY_TRACE", "0", 1);
  load_twice_and_trace();
  assert_null(atomic_load(&fy_tracer));
  assert_null(dlopen(ROCTX_PROFILER, RTLD_NOW | RTLD_NOLOAD));
  assert_int_equal(seen.count, 0);
}

static void assert_one_warning(const char *phrase) {
  setenv("ROCM_PATH", PROFILERS "/absent", 1);
  load_twice_and_trace();
  assert_null(atomic_load(&fy_tracer));
  assert_int_equal(seen.count, 1);
  assert_contains(seen.last, phrase);
  assert_contains(seen.last, "libroctx64.so.4");
}

static void no_profiler_warns_once(void **state) {
  (void)state;
  assert_one_warning("NVTX_INJECTION64_PATH");
}

static void a_library_that_is_no_profiler_is_named(void **state) {
  (void)state;
  setenv("NVTX_INJECTION64_PATH", ROCTX_PROFILER, 1);
  assert_one_warning(ROCTX_PROFILER " does not take ranges");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nvtx_comes_before_roctx),
      cmocka_unit_test(roctx_gets_ranges),
      cmocka_unit_test(each_operation_is_a_range),
      cmocka_unit_test(other_settings_load_nothing),
      cmocka_unit_test(no_profiler_warns_once),
      cmocka_unit_test(a_library_that_is_no_profiler_is_named),
  };
  setenv("FERRY_TRACE", "1", 1);
  setenv("ROCM_PATH", PROFILERS, 1);
  unsetenv("NVTX_INJECTION64_PATH");
  hide_libraries_outside(PROFILERS);
  ferry_log_set_hook(capture_warning, &seen);
  for (size_t i = 0; argc == 2 && i < sizeof tests / sizeof tests[0]; i++) {
    if (strcmp(argv[1], tests[i].name) == 0) {
      const struct CMUnitTest chosen[] = {tests[i]};
      return cmocka_run_group_tests(chosen, NULL, NULL);
    }
  }
  print_error("usage: %s TEST\n", argv[0]);
  return EXIT_FAILURE;
}
