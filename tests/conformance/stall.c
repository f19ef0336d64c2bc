#include "conformance/stall.h"

#include <dlfcn.h>

#include "support/check.h"

static void wait_for_post(void *resumed) {
  while (sem_wait(resumed) != 0) {
  }
}

static void wait_in_stream_callback(void *stream, int status, void *resumed) {
  (void)stream;
  (void)status;
  wait_for_post(resumed);
}

// From the first of the libraries that ferry has loaded.
static void find_function(const char *const *libraries, const char *name, void *out_function) {
  void *library = NULL;
  while (library == NULL && *libraries != NULL) {
    library = dlopen(*libraries++, RTLD_NOW | RTLD_NOLOAD);
  }
  void *function = library ? dlsym(library, name) : NULL;
  assert_non_null(function);
  memcpy(out_function, &function, sizeof function);
}

static void stall_cuda(ferry_stream *stream, sem_t *resumed) {
  static const char *const libraries[] = {"libcuda.so.1", NULL};
  int (*get_function)(const char *, void *, int, uint64_t, int *);
  int (*get_context)(void *, void **);
  int (*push)(void *);
  int (*pop)(void **);
  int (*launch)(void *, void (*)(void *), void *);
  find_function(libraries, "cuGetProcAddress_v2", &get_function);
  const int version = 12000;
  const uint64_t legacy_stream = 1;
  assert_int_equal(get_function("cuStreamGetCtx", &get_context, version, legacy_stream, NULL), 0);
  assert_int_equal(get_function("cuCtxPushCurrent", &push, version, legacy_stream, NULL), 0);
  assert_int_equal(get_function("cuCtxPopCurrent", &pop, version, legacy_stream, NULL), 0);
  assert_int_equal(get_function("cuLaunchHostFunc", &launch, version, legacy_stream, NULL), 0);

  void *context = NULL;
  assert_int_equal(get_context(stream, &context), 0);
  assert_int_equal(push(context), 0);
  assert_int_equal(launch(stream, wait_for_post, resumed), 0);
  assert_int_equal(pop(&context), 0);
}

static void stall_hip(ferry_stream *stream, sem_t *resumed) {
  static const char *const libraries[] = {"libamdhip64.so.7", "libamdhip64.so.6",
                                          "libamdhip64.so.5", NULL};
  int (*add_callback)(void *, void (*)(void *, int, void *), void *, unsigned);
  find_function(libraries, "hipStreamAddCallback", &add_callback);
  assert_int_equal(add_callback(stream, wait_in_stream_callback, resumed, 0), 0);
}

void stall_until_posted(ferry_device *device, ferry_stream *stream, sem_t *resumed) {
  switch (ferry_manager_platform(ferry_device_manager(device))) {
  case FERRY_PLATFORM_HOST:
    assert_ok(ferry_stream_launch(device, stream, wait_for_post, resumed));
    break;
  case FERRY_PLATFORM_CUDA:
    stall_cuda(stream, resumed);
    break;
  case FERRY_PLATFORM_ROCM:
    stall_hip(stream, resumed);
    break;
  }
}
