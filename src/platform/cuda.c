// What is particular to the CUDA driver API: versioned symbols, contexts and the batch copy.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "platform/gpu_scope.h"

enum {
  // A batch of tens of thousands has been seen to crash a driver, and gains nothing over several.
  MAX_BATCH_COPIES = 1024,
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

static void bind_since(fy_gpu_scope *scope, fy_gpu *gpu, int version, int first_version,
                       fy_gpu_symbol symbol) {
  if (version >= first_version) {
    fy_gpu_bind(gpu, symbol, look_up_at(scope, symbol.name, first_version));
  }
}

#define BIND_SINCE(name, first_version, parameters)                                                \
  bind_since(scope, gpu, version, first_version, (fy_gpu_symbol)FY_GPU_SYMBOL(name, name));

static void adapt(fy_gpu_scope *scope, fy_gpu *gpu, int version) {
  (void)snprintf(gpu->driver.version, sizeof gpu->driver.version, "%d.%d", version / 1000,
                 version % 1000 / 10);
  gpu->host_memory_type = FY_GPU_MEMORY_TYPE_HOST;
  FY_CUDA_GREEN_FUNCTION(BIND_SINCE)
  const char *batches = getenv("FERRY_BATCH_COPIES");
  if (batches == NULL || strcmp(batches, "0") != 0) {
    FY_CUDA_BATCH_FUNCTION(BIND_SINCE)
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

static void switch_to_stream(fy_gpu_scope *scope, ferry_stream *stream) {
  make_current(scope, context_of(scope, stream));
}

// A green context is a share of the primary one's multiprocessors, and has the same memory.
static bool is_green_on_device(fy_gpu_scope *scope, ferry_stream *stream) {
  fy_cuda_green_context green = NULL;
  if (scope->gpu->api.cuStreamGetGreenCtx.call == NULL ||
      !FY_GPU_CALL(scope, cuStreamGetGreenCtx, stream, &green) || green == NULL) {
    return false;
  }
  int32_t ordinal = -1;
  scope->error = scope->gpu->driver.stream_ordinal(&scope->gpu->driver, stream, &ordinal);
  return ordinal == scope->context->base.ordinal;
}

// A handle can come back as another stream, but an ID cannot, so the answer can be remembered.
static bool owns_stream(fy_gpu_scope *scope, ferry_stream *stream, fy_stream_facts *out_facts) {
  fy_gpu_context *context = scope->context;
  unsigned long long id = 0;
  if (!FY_GPU_CALL(scope, cuStreamGetId, stream, &id)) {
    return false;
  }
  *out_facts = (fy_stream_facts){.id = id};
  atomic_uint_fast64_t *known = &context->known_streams[id % FY_COUNT_OF(context->known_streams)];
  if (atomic_load_explicit(known, memory_order_relaxed) == id + 1) {
    return true;
  }
  if (context_of(scope, stream) == context->primary) {
    atomic_store_explicit(known, id + 1, memory_order_relaxed);
    return true;
  }
  out_facts->needs_own_events = true;
  return is_green_on_device(scope, stream);
}

// The driver takes a batch as one array for each field.
static bool submit_batch(fy_gpu_scope *scope, ferry_stream *stream, const fy_copy *copies,
                         size_t count) {
  fy_gpu_address destinations[MAX_BATCH_COPIES];
  fy_gpu_address sources[MAX_BATCH_COPIES];
  size_t sizes[MAX_BATCH_COPIES];
  for (size_t i = 0; i < count; i++) {
    destinations[i] = copies[i].destination;
    sources[i] = (void *)copies[i].source;
    sizes[i] = copies[i].bytes;
  }
  fy_cuda_copy_attributes attributes = {.source_access_order = FY_CUDA_ACCESS_IN_STREAM_ORDER};
  size_t first_with_attributes = 0;
  size_t failed_index = 0;
  fy_gpu_status status =
      scope->gpu->api.cuMemcpyBatchAsync.call(destinations, sources, sizes, count, &attributes,
                                              &first_with_attributes, 1, &failed_index, stream);
  if (status == FY_GPU_NOT_SUPPORTED || status == FY_CUDA_NEEDS_NEWER_DRIVER) {
    atomic_store(&scope->context->refuses_batches, true);
    return false;
  }
  return fy_gpu_check(scope, scope->gpu->api.cuMemcpyBatchAsync.name, status);
}

static size_t copy_in_batches(fy_gpu_scope *scope, ferry_stream *stream, const fy_copy *copies,
                              size_t count) {
  if (scope->gpu->api.cuMemcpyBatchAsync.call == NULL ||
      atomic_load(&scope->context->refuses_batches)) {
    return 0;
  }
  size_t queued = 0;
  while (count - queued > 1) {
    size_t members = fy_min(count - queued, MAX_BATCH_COPIES);
    if (!fy_gpu_may_call(scope) || !submit_batch(scope, stream, copies + queued, members)) {
      break;
    }
    queued += members;
  }
  return queued;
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
    .capabilities = {.events_outlive_streams = true},
    .event_flags = {FY_GPU_EVENT_DISABLE_TIMING,
                    FY_GPU_EVENT_DISABLE_TIMING | FY_GPU_EVENT_BLOCKING_SYNC},
    .look_up = look_up,
    .adapt = adapt,
    .explain = explain,
    .retain = retain,
    .release = release,
    .switch_to = switch_to,
    .switch_back = switch_back,
    .stream_ordinal = stream_ordinal,
    .owns_stream = owns_stream,
    .switch_to_stream = switch_to_stream,
    .copy_in_batches = copy_in_batches,
};
