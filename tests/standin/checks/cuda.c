// What only CUDA has: versioned symbols, contexts, the batch copy and the stub.
#include <dlfcn.h>

#include <cuda.h>
#include <cudaTypedefs.h>

#include "standin/checks/fixture.h"

typedef void (*function)(void);

static int driver_version(void) {
  int version;
  assert_succeeds(cuDriverGetVersion(&version));
  return version;
}

static function look_up(const char *name, int version, cuuint64_t flags) {
  function found;
  assert_succeeds(cuGetProcAddress(name, (void *)&found, version, flags, NULL));
  return found;
}

static function look_up_legacy(const char *name, int version) {
  return look_up(name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
}

static void assert_trap(function trap) {
  assert_caught(STANDIN_WRONG_SYMBOL);
  assert_refused(((int (*)(void))trap)(), STANDIN_WRONG_SYMBOL);
}

TEST(the_version_picks_the_function) {
  standin_personality personality = standin->personality();
  assert_int_equal(driver_version(), personality.major * 1000 + personality.minor * 10);
  assert_true(look_up_legacy("cuMemAlloc", 12000) == (function)cuMemAlloc);
  assert_true(look_up_legacy("cuStreamGetCtx", 12000) == (function)cuStreamGetCtx);
  assert_trap(look_up_legacy("cuMemAlloc", 3000));
  assert_trap(look_up("cuEventRecord", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
  if (driver_version() >= 12050) {
    assert_trap(look_up_legacy("cuStreamGetCtx", 12050));
  }
  if (driver_version() >= 13000) {
    assert_trap(look_up_legacy("cuCtxGetDevice", 13000));
    assert_trap(look_up_legacy("cuCtxSynchronize", 13000));
  }
}

TEST(a_missing_function_is_null_and_a_future_version_an_error) {
  void *found = &found;
  CUdriverProcAddressQueryResult result;
  assert_refused(cuGetProcAddress("cuInit", &found, driver_version() + 10, 0, &result),
                 STANDIN_WRONG_SYMBOL);
  assert_ptr_equal(found, &found);
  assert_succeeds(cuGetProcAddress("cuMemcpyBatchAsync", &found, 12000, 0, &result));
  assert_null(found);
  assert_int_equal(result, driver_version() >= 12080 ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                                     : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

TEST(exports_that_are_too_old_or_too_new_are_caught) {
  int (*ancestor)(void);
  void *address = dlsym(RTLD_DEFAULT, "cuMemcpyHtoDAsync");
  memcpy(&ancestor, &address, sizeof address);
  assert_refused(ancestor(), STANDIN_WRONG_SYMBOL);

  CUdevice device;
  assert_int_equal(cuStreamGetDevice(the.first, &device) != 0, driver_version() < 12080);
  assert_int_equal(standin->take_violations(NULL, 0), driver_version() < 12080);
}

TEST(work_needs_a_retained_context_of_its_own) {
  void *data;
  standin->set_current(STANDIN_NO_CONTEXT);
  assert_refused(gpu_allocate(&data, 1), STANDIN_WRONG_CONTEXT);
  assert_refused(upload(the.first), STANDIN_WRONG_CONTEXT);
  standin->set_current(STANDIN_FOREIGN_CONTEXT);
  assert_refused(gpu_event_create(&data), STANDIN_WRONG_CONTEXT);
  assert_refused(cuCtxPopCurrent(NULL), STANDIN_NOT_RESTORED);
  standin->set_current(0);

  CUcontext context;
  assert_succeeds(cuDevicePrimaryCtxRetain(&context, 1));
  assert_succeeds(cuDevicePrimaryCtxRelease(1));
  assert_succeeds(cuCtxPushCurrent(context));
  assert_refused(gpu_allocate(&data, 1), STANDIN_WRONG_CONTEXT);
  assert_succeeds(cuCtxPopCurrent(NULL));
}

static void *get_current(void *out) {
  (void)cuCtxGetCurrent(out);
  return NULL;
}

TEST(threads_can_start_in_a_foreign_context) {
  CUcontext ours;
  assert_succeeds(cuCtxGetCurrent(&ours));
  for (int foreign = 0; foreign <= 1; foreign++) {
    pthread_t thread;
    CUcontext found = ours;
    SET(foreign_context, foreign);
    assert_succeeds(pthread_create(&thread, NULL, get_current, &found));
    assert_succeeds(pthread_join(thread, NULL));
    assert_ptr_not_equal(found, ours);
    assert_int_equal(found != NULL, foreign);
  }
}

TEST(retains_must_balance_and_outlast_their_objects) {
  assert_refused(cuDevicePrimaryCtxRelease(1), STANDIN_UNBALANCED_RETAIN);
  void *pinned;
  assert_succeeds(gpu_enter(1));
  standin->check_leaks();
  assert_caught(STANDIN_UNBALANCED_RETAIN, STANDIN_LEAK);
  assert_succeeds(gpu_allocate_pinned(&pinned, 1));
  assert_silent(gpu_leave(), STANDIN_LEAK);
  assert_succeeds(gpu_free_pinned(pinned));
}

TEST(a_default_stream_echoes_the_callers_context) {
  CUcontext current;
  CUcontext found;
  void *elsewhere = standin->stream_create(1);
  assert_succeeds(cuCtxGetCurrent(&current));
  assert_succeeds(cuStreamGetCtx(CU_STREAM_LEGACY, &found));
  assert_ptr_equal(found, current);
  assert_succeeds(cuStreamGetCtx(elsewhere, &found));
  assert_ptr_not_equal(found, current);
  standin->stream_destroy(elsewhere);
}

TEST(a_streams_id_is_not_issued_again_with_its_handle) {
  unsigned long long ids[2];
  void *streams[2];
  for (size_t i = 0; i < 2; i++) {
    streams[i] = standin->stream_create(0);
    assert_succeeds(cuStreamGetId(streams[i], &ids[i]));
    standin->stream_destroy(streams[i]);
  }
  assert_ptr_equal(streams[0], streams[1]);
  assert_int_not_equal(ids[0], ids[1]);
}

TEST(only_the_plural_query_accepts_ordinary_memory) {
  unsigned type;
  CUdeviceptr start;
  size_t bytes;
  void *outputs[] = {&type, &start, &bytes};
  CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                  CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  assert_succeeds(cuPointerGetAttributes(3, wanted, outputs, (uintptr_t)the.source + 9));
  assert_int_equal(type, CU_MEMORYTYPE_HOST);
  assert_int_equal(start, (uintptr_t)the.source);
  assert_int_equal(bytes, BYTES);
  assert_succeeds(cuPointerGetAttributes(3, wanted, outputs, (uintptr_t)&type));
  assert_int_equal(type + start + bytes, 0);
  assert_int_equal(cuPointerGetAttribute(&type, wanted[0], (uintptr_t)&type), GPU_INVALID_VALUE);
}

TEST(memory_that_is_not_portable_is_pageable_elsewhere) {
  void *pinned;
  assert_succeeds(gpu_enter(1));
  assert_succeeds(cuMemHostAlloc(&pinned, 1, 0));
  assert_succeeds(gpu_enter(0));
  assert_succeeds(gpu_copy(the.device, pinned, 1, the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(standin->counters().pageable_copies, 1);
  assert_succeeds(gpu_leave());
  assert_succeeds(gpu_free_pinned(pinned));
  assert_succeeds(gpu_leave());
}

static void set_flag(void *flag) {
  *(bool *)flag = true;
}

TEST(a_fault_loses_host_functions) {
  bool ran = false;
  standin->stall(the.first);
  assert_succeeds(cuLaunchHostFunc(the.first, set_flag, &ran));
  standin->fault(0, STANDIN_ILLEGAL_ADDRESS);
  standin->reset();
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_false(ran);
  assert_succeeds(cuLaunchHostFunc(the.first, set_flag, &ran));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_true(ran);
}

#define MEMBERS 16

// Uploads pieces of `bytes`, `step` apart on the device, by the driver's newest batch call.
static int upload_pieces(size_t count, size_t bytes, size_t step, CUmemcpySrcAccessOrder order,
                         void *stream) {
  CUdeviceptr to[STANDIN_LARGEST_BATCH + 1];
  CUdeviceptr from[STANDIN_LARGEST_BATCH + 1];
  size_t sizes[STANDIN_LARGEST_BATCH + 1];
  for (size_t i = 0; i < count; i++) {
    to[i] = (uintptr_t)the.device + i * step;
    from[i] = (uintptr_t)the.source;
    sizes[i] = bytes;
  }
  CUmemcpyAttributes attributes = {.srcAccessOrder = order};
  size_t first = 0;
  size_t failed;
  function batch = look_up_legacy("cuMemcpyBatchAsync", driver_version());
  if (driver_version() == 12080) {
    return ((PFN_cuMemcpyBatchAsync_v12080)batch)(to, from, sizes, count, &attributes, &first, 1,
                                                  &failed, stream);
  }
  return ((PFN_cuMemcpyBatchAsync_v13000)batch)(to, from, sizes, count, &attributes, &first, 1,
                                                stream);
}

static int upload_batch(size_t step, CUmemcpySrcAccessOrder order, void *stream) {
  return upload_pieces(MEMBERS, 8, step, order, stream);
}

TEST(an_oversized_batch_is_caught) {
  const CUmemcpySrcAccessOrder order = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  assert_succeeds(upload_pieces(STANDIN_LARGEST_BATCH, 1, 1, order, the.first));
  assert_silent(upload_pieces(STANDIN_LARGEST_BATCH + 1, 1, 1, order, the.first),
                STANDIN_BATCH_TOO_LARGE);
}

TEST(a_batch_runs_in_any_order) {
  assert_succeeds(upload_batch(8, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(the.device, BYTES, SOURCE_BYTE), 8 * MEMBERS);
  standin_counters counters = standin->counters();
  assert_int_equal(counters.batch_calls, 1);
  assert_int_equal(counters.batch_members, MEMBERS);
  assert_int_equal(counters.copy_submissions, 1);
  assert_int_equal(counters.copies, MEMBERS);

  standin_entry log[MEMBERS + 1];
  assert_int_equal(standin->read_log(log, MEMBERS + 1), MEMBERS + 1);
  size_t in_place = 0;
  for (size_t i = 0; i < MEMBERS; i++) {
    assert_int_equal(log[i].what, STANDIN_COPY_RAN);
    in_place += log[i].destination == the.device + 8 * i;
  }
  assert_true(in_place < MEMBERS / 2);
}

TEST(a_batch_is_checked) {
  assert_refused(upload_batch(7, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, the.first),
                 STANDIN_DEPENDENT_COPIES);
  assert_refused(upload_batch(8, CU_MEMCPY_SRC_ACCESS_ORDER_INVALID, the.first),
                 STANDIN_BAD_ARGUMENT);
  assert_refused(upload_batch(8, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, NULL), STANDIN_DEFAULT_STREAM);
}

TEST(a_batch_can_read_its_sources_during_the_call) {
  assert_succeeds(upload_batch(8, CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL, the.first));
  memset(the.source, 0, BYTES);
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_int_equal(count_on_device(the.device, BYTES, SOURCE_BYTE), 8 * MEMBERS);
}

TEST(the_stub_fails_everything_and_writes_nothing) {
  int version = -1;
  void *address = &address;
  const char *name = "unset";
  assert_int_equal(cuInit(0), CUDA_ERROR_STUB_LIBRARY);
  assert_int_equal(cuDriverGetVersion(&version), CUDA_ERROR_STUB_LIBRARY);
  assert_int_equal(cuGetProcAddress("cuInit", &address, 12000, 0, NULL), CUDA_ERROR_STUB_LIBRARY);
  assert_int_equal(cuGetErrorName(CUDA_SUCCESS, &name), CUDA_ERROR_STUB_LIBRARY);
  assert_int_equal(version, -1);
  assert_ptr_equal(address, &address);
  assert_string_equal(name, "unset");
}

TEST(devices_and_errors_have_names) {
  char text[64];
  const char *name;
  assert_succeeds(cuDeviceGetName(text, sizeof text, 1));
  assert_non_null(strstr(text, "Stand-in"));
  assert_succeeds(cuDeviceGetPCIBusId(text, sizeof text, 1));
  assert_string_equal(text, "0000:B1:00.0");
  assert_int_equal(cuDeviceGetName(text, sizeof text, 2), CUDA_ERROR_INVALID_DEVICE);
  assert_succeeds(cuGetErrorName(CUDA_ERROR_NOT_READY, &name));
  assert_string_equal(name, "CUDA_ERROR_NOT_READY");
  assert_int_equal(cuGetErrorName((CUresult)12345, &name), CUDA_ERROR_INVALID_VALUE);
  assert_null(name);
}

int check_vendor(void) {
  const struct CMUnitTest stub[] = {cmocka_unit_test(the_stub_fails_everything_and_writes_nothing)};
  const struct CMUnitTest batch[] = {
      CHECK(a_batch_runs_in_any_order),
      CHECK(a_batch_is_checked),
      CHECK(an_oversized_batch_is_caught),
      CHECK(a_batch_can_read_its_sources_during_the_call),
  };
  const struct CMUnitTest tests[] = {
      CHECK(the_version_picks_the_function),
      CHECK(a_missing_function_is_null_and_a_future_version_an_error),
      CHECK(exports_that_are_too_old_or_too_new_are_caught),
      CHECK(work_needs_a_retained_context_of_its_own),
      CHECK(threads_can_start_in_a_foreign_context),
      CHECK(retains_must_balance_and_outlast_their_objects),
      CHECK(a_default_stream_echoes_the_callers_context),
      CHECK(a_streams_id_is_not_issued_again_with_its_handle),
      CHECK(only_the_plural_query_accepts_ordinary_memory),
      CHECK(memory_that_is_not_portable_is_pageable_elsewhere),
      CHECK(a_fault_loses_host_functions),
      CHECK(devices_and_errors_have_names),
  };
  if (standin->personality().major == 0) {
    return cmocka_run_group_tests(stub, NULL, NULL);
  }
  int failures = cmocka_run_group_tests_name("cuda", tests, NULL, NULL);
  if (standin->personality().has_batch_copy) {
    failures += cmocka_run_group_tests(batch, NULL, NULL);
  }
  return failures + check_green_contexts() + check_under_xla() + check_kernels();
}
