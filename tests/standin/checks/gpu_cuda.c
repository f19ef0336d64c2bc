// The shared names, in CUDA's terms.
#include <cuda.h>

#include "standin/checks/gpu.h"

int gpu_init(void) {
  return cuInit(0);
}

int gpu_device_count(int *out) {
  return cuDeviceGetCount(out);
}

int gpu_enter(int device) {
  CUcontext context;
  int status = cuDevicePrimaryCtxRetain(&context, device);
  return status != 0 ? status : (int)cuCtxPushCurrent(context);
}

int gpu_leave(void) {
  CUdevice device = 0;
  (void)cuCtxGetDevice(&device);
  int status = cuCtxPopCurrent(NULL);
  int released = cuDevicePrimaryCtxRelease(device);
  return status != 0 ? status : released;
}

int gpu_exchange_capture_mode(standin_capture_mode *mode) {
  return cuThreadExchangeStreamCaptureMode((void *)mode);
}

int gpu_allocate(void **out, size_t bytes) {
  return cuMemAlloc((void *)out, bytes);
}

int gpu_free(void *data) {
  return cuMemFree((uintptr_t)data);
}

int gpu_allocate_pinned(void **out, size_t bytes) {
  return cuMemHostAlloc(out, bytes, CU_MEMHOSTALLOC_PORTABLE);
}

int gpu_allocate_pinned_by_policy(void **out, size_t bytes) {
  return gpu_allocate_pinned(out, bytes);
}

int gpu_free_pinned(void *data) {
  return cuMemFreeHost(data);
}

int gpu_register(void *data, size_t bytes) {
  return cuMemHostRegister(data, bytes, CU_MEMHOSTREGISTER_PORTABLE);
}

int gpu_unregister(void *data) {
  return cuMemHostUnregister(data);
}

int gpu_copy(void *to, const void *from, size_t bytes, void *stream) {
  return cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, stream);
}

int gpu_upload(void *to, void *from, size_t bytes, void *stream) {
  return cuMemcpyHtoDAsync((uintptr_t)to, from, bytes, stream);
}

int gpu_upload_rows(void *to, size_t to_pitch, void *from, size_t width, size_t rows,
                    void *stream) {
  CUDA_MEMCPY2D copy = {
      .srcMemoryType = CU_MEMORYTYPE_HOST,
      .srcHost = from,
      .srcPitch = width,
      .dstMemoryType = CU_MEMORYTYPE_DEVICE,
      .dstDevice = (uintptr_t)to,
      .dstPitch = to_pitch,
      .WidthInBytes = width,
      .Height = rows,
  };
  return cuMemcpy2DAsync(&copy, stream);
}

int gpu_fill(void *to, unsigned char value, size_t bytes, void *stream) {
  return cuMemsetD8Async((uintptr_t)to, value, bytes, stream);
}

int gpu_stream_create(void **out, unsigned flags) {
  return cuStreamCreate((void *)out, flags);
}

int gpu_stream_create_with_priority(void **out, int priority) {
  return cuStreamCreateWithPriority((void *)out, GPU_NON_BLOCKING, priority);
}

int gpu_stream_priority(void *stream, int *out) {
  return cuStreamGetPriority(stream, out);
}

int gpu_priority_range(int *out_least, int *out_greatest) {
  return cuCtxGetStreamPriorityRange(out_least, out_greatest);
}

int gpu_stream_destroy(void *stream) {
  return cuStreamDestroy(stream);
}

int gpu_stream_synchronize(void *stream) {
  return cuStreamSynchronize(stream);
}

int gpu_stream_query(void *stream) {
  return cuStreamQuery(stream);
}

int gpu_stream_wait(void *stream, void *event) {
  return cuStreamWaitEvent(stream, event, 0);
}

int gpu_stream_is_capturing(void *stream, bool *out) {
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  int status = cuStreamIsCapturing(stream, &state);
  *out = state == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return status;
}

static void call_back(CUstream stream, CUresult status, void *argument) {
  (void)stream;
  gpu_callback *callback = argument;
  callback->function(callback, (int)status);
}

int gpu_add_callback(void *stream, gpu_callback *callback) {
  return cuStreamAddCallback(stream, call_back, callback, 0);
}

int gpu_event_create(void **out) {
  return cuEventCreate((void *)out, CU_EVENT_DISABLE_TIMING);
}

int gpu_event_create_with_flags(void **out, unsigned flags) {
  return cuEventCreate((void *)out, flags);
}

int gpu_event_elapsed_ms(float *out, void *start, void *end) {
  // Every driver has this version, which cuda.h no longer names.
  CUresult (*elapsed)(float *, CUevent, CUevent);
  int status = cuGetProcAddress("cuEventElapsedTime", (void *)&elapsed, 12000, 0, NULL);
  return status != 0 ? status : (int)elapsed(out, start, end);
}

int gpu_event_destroy(void *event) {
  return cuEventDestroy(event);
}

int gpu_event_record(void *event, void *stream) {
  return cuEventRecord(event, stream);
}

int gpu_event_query(void *event) {
  return cuEventQuery(event);
}

int gpu_event_synchronize(void *event) {
  return cuEventSynchronize(event);
}

int gpu_copy_synchronously(void *to, void *from, size_t bytes) {
  return cuMemcpyHtoD((uintptr_t)to, from, bytes);
}

int gpu_device_synchronize(void) {
  return cuCtxSynchronize();
}

int gpu_write_value(void *stream, void *address) {
  return cuStreamWriteValue32(stream, (uintptr_t)address, 1, 0);
}

int gpu_reset(void) {
  return cuDevicePrimaryCtxReset(0);
}
