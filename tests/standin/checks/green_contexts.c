// CUDA's green contexts.
#include <cuda.h>

#include "standin/checks/fixture.h"

static void need_green_contexts(void) {
  standin_personality personality = standin->personality();
  if (personality.major == 12 && personality.minor < 4) {
    assert_null(standin->green_stream_create(0));
    skip();
  }
}

static CUgreenCtx create_green(CUdevice device) {
  CUdevResource whole;
  CUdevResource share;
  CUdevResource rest;
  unsigned count = 1;
  CUdevResourceDesc descriptor;
  CUgreenCtx green;
  assert_succeeds(cuDeviceGetDevResource(device, &whole, CU_DEV_RESOURCE_TYPE_SM));
  assert_succeeds(cuDevSmResourceSplitByCount(&share, &count, &whole, &rest, 0, 10));
  assert_int_equal(share.sm.smCount, 16);
  assert_int_equal(rest.sm.smCount, whole.sm.smCount - 16);
  assert_succeeds(cuDevResourceGenerateDesc(&descriptor, &share, count));
  assert_succeeds(cuGreenCtxCreate(&green, descriptor, device, CU_GREEN_CTX_DEFAULT_STREAM));
  return green;
}

TEST(a_green_stream_has_a_context_of_its_own) {
  need_green_contexts();
  CUgreenCtx green = create_green(1);
  CUstream stream;
  CUgreenCtx found_green;
  CUcontext context;
  CUcontext found;
  CUdevice device;
  assert_succeeds(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  assert_succeeds(cuStreamGetGreenCtx(stream, &found_green));
  assert_ptr_equal(found_green, green);
  assert_succeeds(cuStreamGetGreenCtx(the.first, &found_green));
  assert_null(found_green);
  assert_succeeds(cuCtxFromGreenCtx(&context, green));
  assert_succeeds(cuStreamGetCtx(stream, &found));
  assert_ptr_equal(found, context);
  assert_succeeds(cuCtxPushCurrent(context));
  assert_succeeds(cuCtxGetDevice(&device));
  assert_int_equal(device, 1);
  assert_succeeds(cuCtxPopCurrent(NULL));
  assert_succeeds(cuStreamDestroy(stream));
  assert_succeeds(cuGreenCtxDestroy(green));
  assert_refused(cuCtxFromGreenCtx(&context, green), STANDIN_DEAD_HANDLE);
}

TEST(a_green_stream_records_only_its_own_contexts_events) {
  need_green_contexts();
  void *stream = standin->green_stream_create(0);
  void *event;
  CUcontext context;
  assert_succeeds(upload(stream));
  assert_refused(gpu_event_record(the.event, stream), STANDIN_WRONG_CONTEXT);
  assert_succeeds(cuStreamGetCtx(stream, &context));
  assert_succeeds(cuCtxPushCurrent(context));
  assert_succeeds(gpu_event_create(&event));
  assert_succeeds(cuCtxPopCurrent(NULL));
  assert_refused(gpu_event_record(event, the.first), STANDIN_WRONG_CONTEXT);

  assert_succeeds(gpu_event_record(event, stream));
  assert_succeeds(gpu_stream_wait(the.first, event));
  assert_succeeds(download(the.first));
  assert_succeeds(gpu_stream_synchronize(the.first));
  assert_memory_equal(the.result, the.source, BYTES);
  assert_succeeds(gpu_event_destroy(event));
  standin->stream_destroy(stream);
}

int check_green_contexts(void) {
  const struct CMUnitTest tests[] = {
      CHECK(a_green_stream_has_a_context_of_its_own),
      CHECK(a_green_stream_records_only_its_own_contexts_events),
  };
  return cmocka_run_group_tests_name("green_contexts", tests, NULL, NULL);
}
