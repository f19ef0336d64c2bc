// CUDA's calls for devices, contexts, streams and events.
#include <string.h>

#include "standin/cuda/front.h"

_Static_assert((int)CU_STREAM_CAPTURE_MODE_RELAXED == (int)STANDIN_CAPTURE_RELAXED &&
                   (int)CUDA_ERROR_ILLEGAL_ADDRESS == STANDIN_ILLEGAL_ADDRESS,
               "the engine uses CUDA's numbers");

standin_personality front_personality(const char *name) {
  static const standin_personality known[] = {
      {"cuda-stub", STANDIN_CUDA, 0, 0, false},
      {"cuda-12.0", STANDIN_CUDA, 12, 0, false},
      {"cuda-12.8", STANDIN_CUDA, 12, 8, true},
      {"cuda-13.0", STANDIN_CUDA, 13, 0, true},
  };
  size_t i = 0;
  while (i + 1 < COUNT_OF(known) && strcmp(known[i].name, name) != 0) {
    i++;
  }
  return known[i];
}

#define NAME(error)                                                                                \
  case error:                                                                                      \
    return GIVE(out, const char *, #error)

static int give_error_name(const char **out, CUresult error) {
  switch (error) {
    NAME(CUDA_SUCCESS);
    NAME(CUDA_ERROR_INVALID_VALUE);
    NAME(CUDA_ERROR_OUT_OF_MEMORY);
    NAME(CUDA_ERROR_NOT_INITIALIZED);
    NAME(CUDA_ERROR_DEINITIALIZED);
    NAME(CUDA_ERROR_STUB_LIBRARY);
    NAME(CUDA_ERROR_NO_DEVICE);
    NAME(CUDA_ERROR_INVALID_DEVICE);
    NAME(CUDA_ERROR_INVALID_CONTEXT);
    NAME(CUDA_ERROR_ECC_UNCORRECTABLE);
    NAME(CUDA_ERROR_INVALID_PTX);
    NAME(CUDA_ERROR_INVALID_HANDLE);
    NAME(CUDA_ERROR_NOT_FOUND);
    NAME(CUDA_ERROR_NOT_READY);
    NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    NAME(CUDA_ERROR_LAUNCH_TIMEOUT);
    NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
    NAME(CUDA_ERROR_ASSERT);
    NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    NAME(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    NAME(CUDA_ERROR_LAUNCH_FAILED);
    NAME(CUDA_ERROR_NOT_PERMITTED);
    NAME(CUDA_ERROR_NOT_SUPPORTED);
    NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    NAME(CUDA_ERROR_CAPTURED_EVENT);
    NAME(CUDA_ERROR_UNKNOWN);
  default:
    (void)GIVE(out, const char *, NULL);
    return INVALID_VALUE;
  }
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
  return DRIVER_CALL(ANYTIME | INFALLIBLE, give_error_name(pStr, error));
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
  return DRIVER_CALL(ANYTIME | INFALLIBLE, give_error_name(pStr, error));
}

CUresult cuInit(unsigned Flags) {
  return DRIVER_CALL(ANYTIME, driver_initialize(Flags));
}

CUresult cuDriverGetVersion(int *driverVersion) {
  return DRIVER_CALL(ANYTIME, GIVE(driverVersion, int, cuda_version()));
}

CUresult cuDeviceGetCount(int *count) {
  return DRIVER_CALL(PLAIN, GIVE(count, int, device_count()));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return DRIVER_CALL(PLAIN,
                     device_check(ordinal) != OK ? INVALID_DEVICE : GIVE(device, int, ordinal));
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  return DRIVER_CALL(PLAIN, device_name(name, len, dev));
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev) {
  return DRIVER_CALL(PLAIN, device_bus_id(pciBusId, len, dev));
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
  return DRIVER_CALL(PLAIN, device_total_bytes(bytes, dev));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  return DRIVER_CALL(ON_DEVICE | CREATES, context_retain(pctx, dev));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  return DRIVER_CALL(UNDOES, context_release(dev));
}

static int give_context_state(unsigned *out_flags, int *out_active, int device) {
  int status = device_check(device);
  status = status != OK ? status : GIVE(out_flags, unsigned, CU_CTX_SCHED_AUTO);
  return status != OK ? status : GIVE(out_active, int, context_is_active(device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active) {
  return DRIVER_CALL(PLAIN, give_context_state(flags, active, dev));
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice dev, unsigned flags) {
  (void)flags;
  return DRIVER_CALL(ANYTIME, called_by_xla() ? device_check(dev) : forbid_reset());
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags) {
  (void)Flags;
  return DRIVER_CALL(ANYTIME, called_by_xla() ? context_enable_peer(peerContext) : forbid_reset());
}

CUresult cuCtxSynchronize(void) {
  return DRIVER_CALL(ANYTIME, context_synchronize());
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  return DRIVER_CALL(PLAIN, context_push(ctx));
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  return DRIVER_CALL(UNDOES, context_pop(pctx));
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  return DRIVER_CALL(PLAIN, context_set(ctx));
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
  return DRIVER_CALL(PLAIN, context_get(pctx));
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return DRIVER_CALL(PLAIN, context_get_device(device));
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
  return DRIVER_CALL(ON_DEVICE | CREATES, stream_create(phStream, Flags, 0));
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority) {
  return DRIVER_CALL(ON_DEVICE | CREATES, stream_create(phStream, flags, priority));
}

CUresult cuStreamDestroy(CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE | UNDOES, stream_destroy(hStream));
}

CUresult cuStreamSynchronize(CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, stream_synchronize(hStream));
}

CUresult cuStreamQuery(CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, stream_query(hStream));
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx) {
  return DRIVER_CALL(PLAIN, stream_get_context(pctx, hStream));
}

CUresult cuStreamGetId(CUstream hStream, unsigned long long *streamId) {
  return DRIVER_CALL(PLAIN, stream_get_id(streamId, hStream));
}

CUresult cuStreamGetPriority(CUstream hStream, int *priority) {
  return DRIVER_CALL(PLAIN, stream_get_priority(priority, hStream));
}

CUresult cuStreamGetDevice(CUstream hStream, CUdevice *device) {
  return DRIVER_CALL(PLAIN, SINCE(12080, stream_get_device(device, hStream)));
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  return DRIVER_CALL(ON_DEVICE, event_queue_wait(hEvent, hStream, Flags));
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
  return DRIVER_CALL(ON_DEVICE, capture_get_state(captureStatus, hStream));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return DRIVER_CALL(capture_is_original_mode(mode) ? UNDOES : PLAIN, capture_exchange_mode(mode));
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData) {
  return DRIVER_CALL(ON_DEVICE, host_function_launch(hStream, fn, userData));
}

static void call_back(void (*function)(void), void *stream, int status, void *argument) {
  ((CUstreamCallback)function)(stream, (CUresult)status, argument);
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void *userData,
                             unsigned flags) {
  stream_callback untyped = {(void (*)(void))callback, call_back};
  return DRIVER_CALL(ON_DEVICE, host_function_add_callback(hStream, untyped, userData, flags));
}

static int create_event(CUevent *out, unsigned flags) {
  int status = misuse_unless_flags(flags, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
  return status != OK ? status
                      : event_create(out, flags & CU_EVENT_BLOCKING_SYNC,
                                     !(flags & CU_EVENT_DISABLE_TIMING));
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
  return DRIVER_CALL(ON_DEVICE | CREATES, create_event(phEvent, Flags));
}

CUresult cuEventDestroy(CUevent hEvent) {
  return DRIVER_CALL(ON_DEVICE | UNDOES, event_destroy(hEvent));
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, event_record(hEvent, hStream));
}

CUresult cuEventQuery(CUevent hEvent) {
  return DRIVER_CALL(ON_DEVICE, event_query(hEvent));
}

CUresult cuEventSynchronize(CUevent hEvent) {
  return DRIVER_CALL(ON_DEVICE, event_synchronize(hEvent));
}

CUresult elapsed_time_2000(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
  return NAMED_CALL("cuEventElapsedTime", ON_DEVICE, event_elapsed_ms(pMilliseconds, hStart, hEnd));
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
  return DRIVER_CALL(ON_DEVICE, SINCE(12080, event_elapsed_ms(pMilliseconds, hStart, hEnd)));
}
