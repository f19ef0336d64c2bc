// The shared names, in HIP's terms.
#include <hip/hip_runtime_api.h>

#include "standin/checks/gpu.h"

static _Thread_local int previous_device;

int gpu_init(void) {
  return hipInit(0);
}

int gpu_device_count(int *out) {
  return hipGetDeviceCount(out);
}

int gpu_enter(int device) {
  int status = hipGetDevice(&previous_device);
  return status != 0 ? status : (int)hipSetDevice(device);
}

int gpu_leave(void) {
  return hipSetDevice(previous_device);
}

int gpu_exchange_capture_mode(standin_capture_mode *mode) {
  return hipThreadExchangeStreamCaptureMode((void *)mode);
}

int gpu_allocate(void **out, size_t bytes) {
  return hipMalloc(out, bytes);
}

int gpu_free(void *data) {
  return hipFree(data);
}

int gpu_allocate_pinned(void **out, size_t bytes) {
  return hipHostMalloc(out, bytes, hipHostMallocPortable);
}

int gpu_allocate_pinned_by_policy(void **out, size_t bytes) {
  return hipHostMalloc(out, bytes, hipHostMallocPortable | hipHostMallocNumaUser);
}

int gpu_free_pinned(void *data) {
  return hipHostFree(data);
}

int gpu_register(void *data, size_t bytes) {
  return hipHostRegister(data, bytes, hipHostRegisterPortable);
}

int gpu_unregister(void *data) {
  return hipHostUnregister(data);
}

int gpu_copy(void *to, const void *from, size_t bytes, void *stream) {
  return hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream);
}

int gpu_upload(void *to, void *from, size_t bytes, void *stream) {
  return hipMemcpyHtoDAsync(to, from, bytes, stream);
}

int gpu_upload_rows(void *to, size_t to_pitch, void *from, size_t width, size_t rows,
                    void *stream) {
  return hipMemcpy2DAsync(to, to_pitch, from, width, width, rows, hipMemcpyHostToDevice, stream);
}

int gpu_fill(void *to, unsigned char value, size_t bytes, void *stream) {
  return hipMemsetAsync(to, value, bytes, stream);
}

int gpu_stream_create(void **out, unsigned flags) {
  return hipStreamCreateWithFlags((void *)out, flags);
}

int gpu_stream_create_with_priority(void **out, int priority) {
  return hipStreamCreateWithPriority((void *)out, GPU_NON_BLOCKING, priority);
}

int gpu_stream_priority(void *stream, int *out) {
  return hipStreamGetPriority(stream, out);
}

int gpu_priority_range(int *out_least, int *out_greatest) {
  return hipDeviceGetStreamPriorityRange(out_least, out_greatest);
}

int gpu_stream_destroy(void *stream) {
  return hipStreamDestroy(stream);
}

int gpu_stream_synchronize(void *stream) {
  return hipStreamSynchronize(stream);
}

int gpu_stream_query(void *stream) {
  return hipStreamQuery(stream);
}

int gpu_stream_wait(void *stream, void *event) {
  return hipStreamWaitEvent(stream, event, 0);
}

int gpu_stream_is_capturing(void *stream, bool *out) {
  hipStreamCaptureStatus state = hipStreamCaptureStatusNone;
  int status = hipStreamIsCapturing(stream, &state);
  *out = state == hipStreamCaptureStatusActive;
  return status;
}

static void call_back(hipStream_t stream, hipError_t status, void *argument) {
  (void)stream;
  gpu_callback *callback = argument;
  callback->function(callback, (int)status);
}

int gpu_add_callback(void *stream, gpu_callback *callback) {
  return hipStreamAddCallback(stream, call_back, callback, 0);
}

int gpu_event_create(void **out) {
  return hipEventCreateWithFlags((void *)out, hipEventDisableTiming | hipEventReleaseToSystem);
}

int gpu_event_create_with_flags(void **out, unsigned flags) {
  return hipEventCreateWithFlags((void *)out, flags);
}

int gpu_event_elapsed_ms(float *out, void *start, void *end) {
  return hipEventElapsedTime(out, start, end);
}

int gpu_event_destroy(void *event) {
  return hipEventDestroy(event);
}

int gpu_event_record(void *event, void *stream) {
  return hipEventRecord(event, stream);
}

int gpu_event_query(void *event) {
  return hipEventQuery(event);
}

int gpu_event_synchronize(void *event) {
  return hipEventSynchronize(event);
}

int gpu_copy_synchronously(void *to, void *from, size_t bytes) {
  return hipMemcpy(to, from, bytes, hipMemcpyHostToDevice);
}

int gpu_device_synchronize(void) {
  return hipDeviceSynchronize();
}

int gpu_write_value(void *stream, void *address) {
  return hipStreamWriteValue32(stream, address, 1, 0);
}

int gpu_reset(void) {
  return hipDeviceReset();
}
