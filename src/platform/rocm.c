// What is particular to HIP: a current device in place of contexts, and a last error per thread.
#include <stdio.h>

#include "base/numbers.h"
#include "platform/gpu_scope.h"

static fy_function *look_up(fy_gpu_scope *scope, fy_gpu *gpu, const char *name) {
  (void)scope;
  return fy_library_function(gpu->library, name);
}

static void adapt(fy_gpu_scope *scope, fy_gpu *gpu, int version) {
  (void)scope;
  int major = version / 10000000;
  (void)snprintf(gpu->driver.version, sizeof gpu->driver.version, "%d.%d", major,
                 version / 100000 % 100);
  gpu->host_memory_type = major < 6 ? FY_HIP5_MEMORY_TYPE_HOST : FY_GPU_MEMORY_TYPE_HOST;
}

static void explain(const fy_gpu_api *api, fy_gpu_status status, const char **name,
                    const char **meaning) {
  const char *given_name = api->hipGetErrorName.call(status);
  const char *given_meaning = api->hipGetErrorString.call(status);
  *name = given_name ? given_name : *name;
  *meaning = given_meaning ? given_meaning : *meaning;
  // HIP keeps a failure for the thread's next hipGetLastError, where XLA would take it for its own.
  api->hipGetLastError.call();
}

static void switch_to(fy_gpu_scope *scope) {
  int32_t ordinal = scope->context->base.ordinal;
  // With one device there is no other to be current.
  if (scope->gpu->driver.device_count > 1 &&
      FY_GPU_CALL(scope, hipGetDevice, &scope->previous_device) &&
      scope->previous_device != ordinal) {
    scope->has_switched = FY_GPU_CALL(scope, hipSetDevice, ordinal);
  }
}

static void switch_back(fy_gpu_scope *scope) {
  FY_GPU_CALL(scope, hipSetDevice, scope->previous_device);
}

static int32_t stream_ordinal(fy_gpu_scope *scope, ferry_stream *stream) {
  if (!fy_gpu_may_call(scope)) {
    return -1;
  }
  int ordinal = scope->gpu->api.hipGetStreamDeviceId.call(stream);
  // That call gives no status, so another must show whether the stream or the runtime is to blame.
  int current = 0;
  if (ordinal < 0 && FY_GPU_CALL(scope, hipGetDevice, &current)) {
    fy_gpu_fail(scope, scope->gpu->api.hipGetStreamDeviceId.name, FY_GPU_INVALID_HANDLE);
  }
  return ordinal;
}

static bool owns_stream(fy_gpu_scope *scope, ferry_stream *stream, fy_stream_facts *out_facts) {
  *out_facts = (fy_stream_facts){.id = (uintptr_t)stream};
  return stream_ordinal(scope, stream) == scope->context->base.ordinal;
}

// Streams of one priority share four hardware queues, and one that waits holds up the others on its
// queue. XLA makes many streams, but none of the lowest priority.
static void create_copy_stream(fy_gpu_scope *scope, ferry_stream **out_stream) {
  int lowest = 0;
  int highest = 0;
  FY_GPU_CALL(scope, hipDeviceGetStreamPriorityRange, &lowest, &highest);
  FY_GPU_CALL(scope, hipStreamCreateWithPriority, out_stream, FY_GPU_STREAM_NON_BLOCKING, lowest);
}

#define SHARED_SYMBOL(member, cuda_name, version, name, parameters) FY_GPU_SYMBOL(member, name),
#define OWN_SYMBOL(name, result, parameters) FY_GPU_SYMBOL(name, name),

static const fy_gpu_symbol symbols[] = {FY_HIP_FUNCTIONS(OWN_SYMBOL)
                                            FY_GPU_FUNCTIONS(SHARED_SYMBOL)};

static const char *const library_names[] = {"libamdhip64.so.7", "libamdhip64.so.6",
                                            "libamdhip64.so.5", NULL};

const fy_gpu_vendor fy_rocm_vendor = {
    .platform = FERRY_PLATFORM_ROCM,
    .oldest = "HIP 5.2",
    .library = {.names = library_names, .is_part_of_rocm = true},
    .symbols = symbols,
    .symbol_count = FY_COUNT_OF(symbols),
    .numa_policy_flag = FY_HIP_HOST_NUMA_USER,
    .capabilities = {.host_waits_lock_events = true},
    // Pinned memory need not be coherent, so an event must make a finished copy visible to the CPU.
    // One does that unless told not to. It sleeps only if that is its sole flag.
    .event_flags = {FY_GPU_EVENT_DISABLE_TIMING | FY_HIP_EVENT_RELEASE_TO_SYSTEM,
                    FY_GPU_EVENT_BLOCKING_SYNC},
    .look_up = look_up,
    .adapt = adapt,
    .explain = explain,
    .switch_to = switch_to,
    .switch_back = switch_back,
    .stream_ordinal = stream_ordinal,
    .owns_stream = owns_stream,
    .create_copy_stream = create_copy_stream,
};
