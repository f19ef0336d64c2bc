// What is particular to the CUDA driver API: versioned symbols, contexts and the batch copy.
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "platform/gpu_scope.h"

enum {
  BATCH_ON_STACK = 64,
};

static fy_function *look_up_at(fy_gpu_scope *scope, const char *name, int version) {
  union {
    void *object;
    fy_function *function;
  } found = {NULL};
  fy_cuda_lookup_result result = 0;
  FY_GPU_CALL(scope, cuGetProcAddress, name, &found.object, version, FY_CUDA_LOOKUP_LEGACY_STREAM,
              &result);
  return found.function;
}

// The library's exported symbols keep their oldest signatures, some of them 32-bit, so only
// cuGetProcAddress is taken from the exports, and it finds the rest.
static fy_function *look_up(fy_gpu_scope *scope, fy_gpu *gpu, const char *name) {
  return gpu->api.cuGetProcAddress.call == NULL ? fy_library_function(gpu->library, name)
                                                : look_up_at(scope, name, FY_CUDA_VERSION);
}

static void adapt(fy_gpu_scope *scope, fy_gpu *gpu, int version) {
  (void)snprintf(gpu->driver.version, sizeof gpu->driver.version, "%d.%d", version / 1000,
                 version % 1000 / 10);
  gpu->host_memory_type = FY_GPU_MEMORY_TYPE_HOST;
  if (version >= FY_CUDA_BATCH_VERSION) {
    fy_gpu_symbol batch = FY_GPU_SYMBOL(cuMemcpyBatchAsync, cuMemcpyBatchAsync);
    fy_gpu_bind(gpu, batch, look_up_at(scope, batch.name, FY_CUDA_BATCH_VERSION));
  }
}

static void ask_for_text(fy_gpu_status (*ask)(fy_gpu_status, const char **), fy_gpu_status status,
                         const char **text) {
  const char *answer = NULL;
  if (ask != NULL && ask(status, &answer) == FY_GPU_SUCCESS && answer != NULL) {
    *text = answer;
  }
}

static void explain(const fy_gpu_api *api, fy_gpu_status status, const char **name,
                    const char **meaning) {
  if (status == FY_CUDA_STUB_LIBRARY) {
    *name = "CUDA_ERROR_STUB_LIBRARY";
    *meaning = "this is the toolkit's stub, which serves only for linking; if a driver is "
               "installed, take the stub's folder off the library path";
    return;
  }
  ask_for_text(api->cuGetErrorName.call, status, name);
  ask_for_text(api->cuGetErrorString.call, status, meaning);
}

static fy_gpu_device device_of(const fy_gpu_scope *scope) {
  return scope->gpu->devices[scope->context->base.ordinal];
}

// XLA works in the primary context, so ferry does too, to share XLA's streams and memory.
static void retain(fy_gpu_scope *scope) {
  FY_GPU_CALL(scope, cuDevicePrimaryCtxRetain, &scope->context->primary, device_of(scope));
}

static void release(fy_gpu_scope *scope) {
  FY_GPU_CALL(scope, cuDevicePrimaryCtxRelease, device_of(scope));
}

// On XLA's threads the context is current already, and asking costs less than a push and a pop.
static void make_current(fy_gpu_scope *scope, fy_cuda_context wanted) {
  fy_cuda_context current = NULL;
  if (FY_GPU_CALL(scope, cuCtxGetCurrent, &current) && current != wanted) {
    scope->has_switched = FY_GPU_CALL(scope, cuCtxPushCurrent, wanted);
  }
}

static void switch_to(fy_gpu_scope *scope) {
  make_current(scope, scope->context->primary);
}

static void switch_back(fy_gpu_scope *scope) {
  fy_cuda_context popped = NULL;
  FY_GPU_CALL(scope, cuCtxPopCurrent, &popped);
}

static fy_cuda_context context_of(fy_gpu_scope *scope, ferry_stream *stream) {
  fy_cuda_context context = NULL;
  FY_GPU_CALL(scope, cuStreamGetCtx, stream, &context);
  return context;
}

static int32_t stream_ordinal(fy_gpu_scope *scope, ferry_stream *stream) {
  fy_gpu_device device = 0;
  make_current(scope, context_of(scope, stream));
  FY_GPU_CALL(scope, cuCtxGetDevice, &device);
  for (int32_t ordinal = 0; ordinal < scope->gpu->driver.device_count; ordinal++) {
    if (scope->gpu->devices[ordinal] == device) {
      return ordinal;
    }
  }
  scope->error = fy_error_first(
      scope->error, fy_error(FERRY_INVALID_ARGUMENT, "the stream is on no visible cuda device"));
  return -1;
}

static bool owns_stream(fy_gpu_scope *scope, ferry_stream *stream) {
  return context_of(scope, stream) == scope->context->primary;
}

// The driver takes a batch as one array for each field.
typedef struct batch {
  fy_gpu_address *destinations;
  fy_gpu_address *sources;
  size_t *sizes;
} batch;

static bool submit(fy_gpu_scope *scope, ferry_stream *stream, const fy_copy *copies, size_t count,
                   batch lists) {
  for (size_t i = 0; i < count; i++) {
    lists.destinations[i] = copies[i].destination;
    lists.sources[i] = (void *)copies[i].source;
    lists.sizes[i] = copies[i].bytes;
  }
  fy_cuda_copy_attributes attributes = {.source_access_order = FY_CUDA_ACCESS_IN_STREAM_ORDER};
  size_t first_with_attributes = 0;
  size_t failed_index = 0;
  fy_gpu_status status = scope->gpu->api.cuMemcpyBatchAsync.call(
      lists.destinations, lists.sources, lists.sizes, count, &attributes, &first_with_attributes, 1,
      &failed_index, stream);
  if (status == FY_GPU_NOT_SUPPORTED || status == FY_CUDA_NEEDS_NEWER_DRIVER) {
    atomic_store(&scope->context->refuses_batches, true);
    return false;
  }
  fy_gpu_check(scope, scope->gpu->api.cuMemcpyBatchAsync.name, status);
  return true;
}

static bool copy_batch(fy_gpu_scope *scope, ferry_stream *stream, const fy_copy *copies,
                       size_t count) {
  if (scope->gpu->api.cuMemcpyBatchAsync.call == NULL ||
      atomic_load(&scope->context->refuses_batches) || !fy_gpu_may_call(scope)) {
    return false;
  }
  if (count <= BATCH_ON_STACK) {
    fy_gpu_address addresses[2 * BATCH_ON_STACK];
    size_t sizes[BATCH_ON_STACK];
    return submit(scope, stream, copies, count, (batch){addresses, addresses + count, sizes});
  }
  fy_gpu_address *addresses = malloc(2 * count * sizeof *addresses);
  size_t *sizes = malloc(count * sizeof *sizes);
  bool is_submitted =
      addresses != NULL && sizes != NULL &&
      submit(scope, stream, copies, count, (batch){addresses, addresses + count, sizes});
  free(addresses);
  free(sizes);
  return is_submitted;
}

#define SHARED_SYMBOL(member, name, version, hip_name, parameters) FY_GPU_SYMBOL(member, name),
#define OWN_SYMBOL(name, version, parameters) FY_GPU_SYMBOL(name, name),

// The look-up function comes first, since it finds the others.
static const fy_gpu_symbol symbols[] = {FY_GPU_SYMBOL(cuGetProcAddress, cuGetProcAddress_v2),
                                        FY_CUDA_FUNCTIONS(OWN_SYMBOL)
                                            FY_GPU_FUNCTIONS(SHARED_SYMBOL)};

static const char *const library_names[] = {"libcuda.so.1", NULL};

const fy_gpu_vendor fy_cuda_vendor = {
    .platform = FERRY_PLATFORM_CUDA,
    .oldest = "CUDA 12.0",
    .library = {.names = library_names},
    .symbols = symbols,
    .symbol_count = FY_COUNT_OF(symbols),
    .read_only_flag = FY_CUDA_REGISTER_READ_ONLY,
    .look_up = look_up,
    .adapt = adapt,
    .explain = explain,
    .retain = retain,
    .release = release,
    .switch_to = switch_to,
    .switch_back = switch_back,
    .stream_ordinal = stream_ordinal,
    .owns_stream = owns_stream,
    .copy_batch = copy_batch,
};
