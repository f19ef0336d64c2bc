// ferry's own declarations of what it uses from the CUDA driver API and from HIP, so that it builds
// with neither SDK. HIP mirrors CUDA, and most rows serve both. The tests compile every line
// against the vendors' headers.
#ifndef FY_PLATFORM_GPU_API_H
#define FY_PLATFORM_GPU_API_H

#include "platform/driver.h"

_Static_assert(sizeof(void *) == 8, "a device address is passed to the drivers as a pointer");

// Each has the size of the vendors' matching type, and is passed in the same way.
typedef int fy_gpu_status;
typedef int fy_gpu_device;
typedef int fy_gpu_attribute;
typedef int fy_gpu_capture_mode;
typedef int fy_gpu_capture_status;
typedef int fy_cuda_lookup_result;
typedef void *fy_gpu_address;
typedef const void *fy_gpu_source;
typedef ferry_stream *fy_gpu_stream;
typedef fy_native_event *fy_gpu_event;
typedef struct fy_cuda_opaque *fy_cuda_context;
typedef struct fy_cuda_opaque_green *fy_cuda_green_context;

enum {
  FY_GPU_SUCCESS = 0,
  FY_GPU_INVALID_VALUE = 1,
  FY_GPU_OUT_OF_MEMORY = 2,
  FY_GPU_DEINITIALIZED = 4,
  FY_CUDA_STUB_LIBRARY = 34,
  FY_CUDA_NEEDS_NEWER_DRIVER = 36,
  FY_CUDA_DEVICE_UNAVAILABLE = 46,
  FY_GPU_NO_DEVICE = 100,
  FY_GPU_INVALID_CONTEXT = 201,
  FY_CUDA_CONTAINED = 226,
  FY_GPU_INVALID_HANDLE = 400,
  FY_GPU_NOT_READY = 600,
  FY_GPU_ILLEGAL_ADDRESS = 700,
  FY_GPU_LAUNCH_TIMEOUT = 702,
  FY_GPU_CONTEXT_DESTROYED = 709,
  FY_GPU_ASSERT = 710,
  FY_GPU_ALREADY_REGISTERED = 712,
  FY_CUDA_HARDWARE_STACK_ERROR = 714,
  FY_GPU_LAUNCH_FAILED = 719,
  FY_CUDA_TENSOR_MEMORY_LEAK = 721,
  FY_GPU_NOT_SUPPORTED = 801,
  FY_CUDA_MPS_CLIENT_TERMINATED = 810,
  FY_GPU_CAPTURE_UNSUPPORTED = 900,
  FY_GPU_CAPTURE_WRONG_THREAD = 908,
  FY_CUDA_EXTERNAL_DEVICE = 911,
};

enum {
  FY_GPU_HOST_PORTABLE = 1,
  FY_GPU_REGISTER_PORTABLE = 1,
  FY_CUDA_REGISTER_READ_ONLY = 8,
  FY_HIP_HOST_NUMA_USER = 0x20000000,
  FY_GPU_STREAM_NON_BLOCKING = 1,
  FY_GPU_EVENT_BLOCKING_SYNC = 1,
  FY_GPU_EVENT_DISABLE_TIMING = 2,
  FY_GPU_CAPTURE_MODE_RELAXED = 2,
  FY_GPU_CAPTURE_STATUS_NONE = 0,
  FY_GPU_ATTRIBUTE_MEMORY_TYPE = 2,
  FY_CUDA_ATTRIBUTE_DEVICE_ADDRESS = 3,
  FY_GPU_ATTRIBUTE_IS_MANAGED = 8,
  FY_GPU_ATTRIBUTE_RANGE_START = 11,
  FY_GPU_ATTRIBUTE_RANGE_SIZE = 12,
  FY_GPU_MEMORY_TYPE_HOST = 1,
  FY_HIP5_MEMORY_TYPE_HOST = 0,
  FY_CUDA_LOOKUP_LEGACY_STREAM = 1,
  FY_CUDA_ACCESS_IN_STREAM_ORDER = 1,
};

#define FY_HIP_EVENT_RELEASE_TO_SYSTEM 0x80000000U

// The version passed to cuGetProcAddress picks the signature, whatever the driver's own version.
enum {
  FY_CUDA_VERSION = 12000,
};

typedef struct fy_cuda_copy_attributes {
  int source_access_order;
  struct {
    int type;
    int id;
  } source_hint, destination_hint;
  unsigned flags;
} fy_cuda_copy_attributes;

// clang-format off

// X(ferry's name, CUDA's, the version that gave it this signature, HIP's name, parameters)
#define FY_GPU_FUNCTIONS(X)                                                                        \
  X(init, cuInit, 2000, hipInit, (unsigned))                                                       \
  X(version, cuDriverGetVersion, 2020, hipRuntimeGetVersion, (int *))                              \
  X(device_count, cuDeviceGetCount, 2000, hipGetDeviceCount, (int *))                              \
  X(device_get, cuDeviceGet, 2000, hipDeviceGet, (fy_gpu_device *, int))                           \
  X(device_name, cuDeviceGetName, 2000, hipDeviceGetName, (char *, int, fy_gpu_device))            \
  X(device_bytes, cuDeviceTotalMem, 3020, hipDeviceTotalMem, (size_t *, fy_gpu_device))            \
  X(device_bus_id, cuDeviceGetPCIBusId, 4010, hipDeviceGetPCIBusId, (char *, int, fy_gpu_device))  \
  X(device_allocate, cuMemAlloc, 3020, hipMalloc, (fy_gpu_address *, size_t))                      \
  X(device_free, cuMemFree, 3020, hipFree, (fy_gpu_address))                                       \
  X(pinned_allocate, cuMemHostAlloc, 2020, hipHostMalloc, (void **, size_t, unsigned))             \
  X(pinned_free, cuMemFreeHost, 2000, hipHostFree, (void *))                                       \
  X(pinned_register, cuMemHostRegister, 6050, hipHostRegister, (void *, size_t, unsigned))         \
  X(pinned_unregister, cuMemHostUnregister, 4000, hipHostUnregister, (void *))                     \
  X(pointer_attributes, cuPointerGetAttributes, 7000, hipDrvPointerGetAttributes,                  \
    (unsigned, fy_gpu_attribute *, void **, fy_gpu_address))                                       \
  X(upload, cuMemcpyHtoDAsync, 3020, hipMemcpyHtoDAsync,                                           \
    (fy_gpu_address, fy_gpu_source, size_t, fy_gpu_stream))                                        \
  X(download, cuMemcpyDtoHAsync, 3020, hipMemcpyDtoHAsync,                                         \
    (void *, fy_gpu_address, size_t, fy_gpu_stream))                                               \
  X(copy_on_device, cuMemcpyDtoDAsync, 3020, hipMemcpyDtoDAsync,                                   \
    (fy_gpu_address, fy_gpu_address, size_t, fy_gpu_stream))                                       \
  X(fill, cuMemsetD8Async, 3020, hipMemsetD8Async,                                                 \
    (fy_gpu_address, unsigned char, size_t, fy_gpu_stream))                                        \
  X(stream_create, cuStreamCreate, 2000, hipStreamCreateWithFlags, (fy_gpu_stream *, unsigned))    \
  X(stream_destroy, cuStreamDestroy, 4000, hipStreamDestroy, (fy_gpu_stream))                      \
  X(stream_synchronize, cuStreamSynchronize, 2000, hipStreamSynchronize, (fy_gpu_stream))          \
  X(stream_wait, cuStreamWaitEvent, 3020, hipStreamWaitEvent,                                      \
    (fy_gpu_stream, fy_gpu_event, unsigned))                                                       \
  X(stream_is_capturing, cuStreamIsCapturing, 10000, hipStreamIsCapturing,                         \
    (fy_gpu_stream, fy_gpu_capture_status *))                                                      \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010,                               \
    hipThreadExchangeStreamCaptureMode, (fy_gpu_capture_mode *))                                   \
  X(event_create, cuEventCreate, 2000, hipEventCreateWithFlags, (fy_gpu_event *, unsigned))        \
  X(event_destroy, cuEventDestroy, 4000, hipEventDestroy, (fy_gpu_event))                          \
  X(event_record, cuEventRecord, 2000, hipEventRecord, (fy_gpu_event, fy_gpu_stream))              \
  X(event_synchronize, cuEventSynchronize, 2000, hipEventSynchronize, (fy_gpu_event))

// X(name, the version that gave it this signature, parameters)
#define FY_CUDA_FUNCTIONS(X)                                                                       \
  X(cuGetErrorName, 6000, (fy_gpu_status, const char **))                                          \
  X(cuGetErrorString, 6000, (fy_gpu_status, const char **))                                        \
  X(cuDevicePrimaryCtxRetain, 7000, (fy_cuda_context *, fy_gpu_device))                            \
  X(cuDevicePrimaryCtxRelease, 11000, (fy_gpu_device))                                             \
  X(cuCtxGetCurrent, 4000, (fy_cuda_context *))                                                    \
  X(cuCtxPushCurrent, 4000, (fy_cuda_context))                                                     \
  X(cuCtxPopCurrent, 4000, (fy_cuda_context *))                                                    \
  X(cuCtxGetDevice, 2000, (fy_gpu_device *))                                                       \
  X(cuEventQuery, 2000, (fy_gpu_event))                                                            \
  X(cuStreamGetId, 12000, (fy_gpu_stream, unsigned long long *))                                   \
  X(cuStreamGetCtx, 9020, (fy_gpu_stream, fy_cuda_context *))

#define FY_CUDA_LOOKUP_FUNCTION(X)                                                                 \
  X(cuGetProcAddress, 12000, (const char *, void **, int, uint64_t, fy_cuda_lookup_result *))

#define FY_CUDA_GREEN_FUNCTION(X)                                                                  \
  X(cuStreamGetGreenCtx, 12040, (fy_gpu_stream, fy_cuda_green_context *))

#define FY_CUDA_BATCH_FUNCTION(X)                                                                  \
  X(cuMemcpyBatchAsync, 12080,                                                                     \
    (fy_gpu_address *, fy_gpu_address *, size_t *, size_t, fy_cuda_copy_attributes *, size_t *,    \
     size_t, size_t *, fy_gpu_stream))

// X(name, result, parameters). HIP's batch copy is left out: its arguments vary by release.
#define FY_HIP_FUNCTIONS(X)                                                                        \
  X(hipGetErrorName, const char *, (fy_gpu_status))                                                \
  X(hipGetErrorString, const char *, (fy_gpu_status))                                              \
  X(hipGetLastError, fy_gpu_status, (void))                                                        \
  X(hipGetDevice, fy_gpu_status, (int *))                                                          \
  X(hipSetDevice, fy_gpu_status, (int))                                                            \
  X(hipDeviceGetStreamPriorityRange, fy_gpu_status, (int *, int *))                                \
  X(hipStreamCreateWithPriority, fy_gpu_status, (fy_gpu_stream *, unsigned, int))                  \
  X(hipGetStreamDeviceId, int, (fy_gpu_stream))

// NOLINTBEGIN(bugprone-macro-parentheses): these build declarations.
#define FY_GPU_ENTRY(member, result, parameters)                                                   \
  struct { result (*call) parameters; const char *name; } member;
// NOLINTEND(bugprone-macro-parentheses)
#define FY_GPU_SHARED_ENTRY(member, cuda_name, version, hip_name, parameters)                      \
  FY_GPU_ENTRY(member, fy_gpu_status, parameters)
#define FY_CUDA_ENTRY(name, version, parameters) FY_GPU_ENTRY(name, fy_gpu_status, parameters)

// The other vendor's entries stay null.
typedef struct fy_gpu_api {
  FY_GPU_FUNCTIONS(FY_GPU_SHARED_ENTRY)
  FY_CUDA_FUNCTIONS(FY_CUDA_ENTRY)
  FY_CUDA_LOOKUP_FUNCTION(FY_CUDA_ENTRY)
  FY_CUDA_GREEN_FUNCTION(FY_CUDA_ENTRY)
  FY_CUDA_BATCH_FUNCTION(FY_CUDA_ENTRY)
  FY_HIP_FUNCTIONS(FY_GPU_ENTRY)
} fy_gpu_api;

// clang-format on

#endif
