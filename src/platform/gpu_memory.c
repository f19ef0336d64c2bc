// Device and pinned memory on either vendor's GPU.
#include "base/numbers.h"
#include "platform/gpu_scope.h"
#include "platform/numa.h"

static ferry_error *leave_allocation(fy_gpu_scope *scope, size_t bytes, const char *kind) {
  ferry_error *error = fy_gpu_leave(scope);
  return error ? fy_error_wrap(error, "cannot allocate %zu bytes of %s memory", bytes, kind) : NULL;
}

static ferry_error *device_allocate(fy_context *context, size_t bytes, void **out_data) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  void *data = NULL;
  if (FY_GPU_CALL(&scope, device_allocate, &data, bytes)) {
    *out_data = data;
  }
  return leave_allocation(&scope, bytes, "device");
}

static void device_free(fy_context *context, void *data, size_t bytes) {
  (void)bytes;
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_RELEASING);
  FY_GPU_CALL(&scope, device_free, data);
  fy_gpu_leave_teardown(&scope);
}

static ferry_error *pinned_allocate(fy_context *context, size_t bytes, void **out_data) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  void *data = NULL;
  // With no policy to follow, HIP's own choice of the current device's node is the better one.
  unsigned policy_flag = scope.gpu->vendor->numa_policy_flag;
  unsigned flags =
      FY_GPU_HOST_PORTABLE | (policy_flag != 0 && fy_thread_has_memory_policy() ? policy_flag : 0);
  if (FY_GPU_CALL(&scope, pinned_allocate, &data, bytes, flags)) {
    *out_data = data;
  }
  return leave_allocation(&scope, bytes, "pinned");
}

static void pinned_free(fy_context *context, void *data, size_t bytes) {
  (void)bytes;
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_RELEASING);
  FY_GPU_CALL(&scope, pinned_free, data);
  fy_gpu_leave_teardown(&scope);
}

// A call that synchronizes the context ruins any thread's capture, in every mode, and XLA captures
// when it likes. Freeing memory waits just as widely, since the driver cannot know which kernels
// use it, and is allowed during a capture. The memory fills a whole page of the device's, so that
// the driver has to unmap it.
static ferry_error *await_all_work(fy_context *context) {
  const size_t page_bytes = 2 * FY_MIB;
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  void *page = NULL;
  if (FY_GPU_CALL(&scope, device_allocate, &page, page_bytes)) {
    FY_GPU_CALL(&scope, device_free, page);
  } else if (ferry_error_code(scope.error) == FERRY_RESOURCE_EXHAUSTED) {
    // A full device is when the caller needs this most.
    fy_gpu_ignore_failure(&scope);
    if (FY_GPU_CALL(&scope, pinned_allocate, &page, page_bytes, FY_GPU_HOST_PORTABLE)) {
      FY_GPU_CALL(&scope, pinned_free, page);
    }
  }
  return fy_gpu_leave(&scope);
}

static ferry_error *pinned_register(fy_context *context, void *data, size_t bytes,
                                    bool is_read_only) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_BLOCKING);
  unsigned flags =
      FY_GPU_REGISTER_PORTABLE | (is_read_only ? scope.gpu->vendor->read_only_flag : 0);
  FY_GPU_CALL(&scope, pinned_register, data, bytes, flags);
  return fy_gpu_leave(&scope);
}

static void pinned_unregister(fy_context *context, void *data, size_t bytes) {
  (void)bytes;
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_RELEASING);
  FY_GPU_CALL(&scope, pinned_unregister, data);
  fy_gpu_leave_teardown(&scope);
}

typedef struct pinned_range {
  uintptr_t start; // Zero if the memory is not pinned.
  size_t bytes;
} pinned_range;

// This query succeeds on ordinary memory on both vendors, so it leaves no error behind for XLA to
// find. Its results start as zero because the drivers write some of them only in part.
static pinned_range pinned_range_at(fy_gpu_scope *scope, const void *address) {
  unsigned type = 0;
  unsigned is_managed = 0;
  pinned_range range = {0};
  const void *device_address = address;
  fy_gpu_attribute attributes[] = {FY_GPU_ATTRIBUTE_MEMORY_TYPE, FY_GPU_ATTRIBUTE_IS_MANAGED,
                                   FY_GPU_ATTRIBUTE_RANGE_START, FY_GPU_ATTRIBUTE_RANGE_SIZE,
                                   FY_CUDA_ATTRIBUTE_DEVICE_ADDRESS};
  void *results[] = {&type, &is_managed, &range.start, &range.bytes, &device_address};
  // On some systems, such as WSL 2, the device sees registered memory at another address. A batch
  // copy does not translate it, and faults the device, so such memory has to be staged.
  bool copies_in_batches = scope->gpu->api.cuMemcpyBatchAsync.call != NULL;
  unsigned count = FY_COUNT_OF(attributes) - (copies_in_batches ? 0 : 1);
  bool is_usable =
      FY_GPU_CALL(scope, pointer_attributes, count, attributes, results, (void *)address) &&
      type == scope->gpu->host_memory_type && !is_managed && device_address == address;
  return is_usable ? range : (pinned_range){0};
}

static bool lies_in_pinned_range(fy_gpu_scope *scope, uintptr_t first, size_t bytes) {
  pinned_range range = pinned_range_at(scope, (const void *)first);
  if (range.start == 0 || range.start > first || bytes > UINTPTR_MAX - first) {
    return false;
  }
  // HIP reports a size modulo 4 GiB, so a range that seems too long has its last byte queried too.
  return first - range.start + bytes <= range.bytes ||
         pinned_range_at(scope, (const void *)(first + bytes - 1)).start == range.start;
}

static bool is_pinned(fy_context *context, const void *data, size_t bytes) {
  if (data == NULL) {
    return false;
  }
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_CURRENT);
  bool answer = lies_in_pinned_range(&scope, (uintptr_t)data, bytes);
  ferry_error_destroy(fy_gpu_leave(&scope));
  return answer;
}

void fy_gpu_add_memory(fy_driver *driver) {
  driver->device_allocate = device_allocate;
  driver->device_free = device_free;
  driver->pinned_allocate = pinned_allocate;
  driver->pinned_free = pinned_free;
  driver->await_all_work = await_all_work;
  driver->pinned_register = pinned_register;
  driver->pinned_unregister = pinned_unregister;
  driver->is_pinned = is_pinned;
}
