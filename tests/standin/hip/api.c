// HIP's calls for devices, streams and events.
#include "standin/hip/front.h"

_Static_assert((int)hipStreamCaptureModeRelaxed == (int)STANDIN_CAPTURE_RELAXED &&
                   (int)hipErrorIllegalAddress == STANDIN_ILLEGAL_ADDRESS,
               "the engine uses HIP's numbers");

DETECTOR(hipMemcpy, forbid_synchronous_call())
DETECTOR(hipMemcpyHtoD, forbid_synchronous_call())
DETECTOR(hipMemcpyDtoH, forbid_synchronous_call())
DETECTOR(hipMemcpyDtoD, forbid_synchronous_call())
DETECTOR(hipMemcpy2D, forbid_synchronous_call())
DETECTOR(hipMemcpyWithStream, forbid_synchronous_call())
DETECTOR(hipMemset, forbid_synchronous_call())
DETECTOR(hipMemsetD8, forbid_synchronous_call())
DETECTOR(hipDeviceSynchronize, forbid_device_wait())
DETECTOR(hipStreamWaitValue32, forbid_memory_operation())
DETECTOR(hipStreamWaitValue64, forbid_memory_operation())
DETECTOR(hipStreamWriteValue32, forbid_memory_operation())
DETECTOR(hipStreamWriteValue64, forbid_memory_operation())
DETECTOR(hipDeviceReset, forbid_reset())
DETECTOR(hipSetDeviceFlags, forbid_reset())
DETECTOR(hipDevicePrimaryCtxReset, forbid_reset())

// Popping a context does not restore the device, and the properties' struct changes size.
DETECTOR(hipCtxPushCurrent, forbid_symbol())
DETECTOR(hipCtxPopCurrent, forbid_symbol())
DETECTOR(hipCtxSetCurrent, forbid_symbol())
DETECTOR(hipGetDeviceProperties, forbid_symbol())

static _Thread_local hipError_t last_error;

standin_personality front_personality(const char *name) {
  static const standin_personality known[] = {
      {"hip-5.2", STANDIN_HIP, 5, 2, false},
      {"hip-6.3", STANDIN_HIP, 6, 3, false},
      {"hip-7.0", STANDIN_HIP, 7, 0, false},
  };
  (void)name; // The soname has settled it.
  return known[STANDIN_HIP_MAJOR - known[0].major];
}

hipError_t remember_error(int status) {
  if (STANDIN_HIP_MAJOR < 7 || (status != OK && status != NOT_READY)) {
    last_error = (hipError_t)status;
  }
  return (hipError_t)status;
}

hipError_t hipPeekAtLastError(void) {
  (void)DRIVER_CALL(ANYTIME | INFALLIBLE, OK);
  return last_error;
}

hipError_t hipGetLastError(void) {
  hipError_t error = hipPeekAtLastError();
  last_error = hipSuccess;
  return error;
}

#define NAME(error)                                                                                \
  case error:                                                                                      \
    return #error

const char *hipGetErrorName(hipError_t hip_error) {
  switch (hip_error) {
    NAME(hipSuccess);
    NAME(hipErrorInvalidValue);
    NAME(hipErrorOutOfMemory);
    NAME(hipErrorNotInitialized);
    NAME(hipErrorDeinitialized);
    NAME(hipErrorInvalidDevicePointer);
    NAME(hipErrorNoDevice);
    NAME(hipErrorInvalidDevice);
    NAME(hipErrorECCNotCorrectable);
    NAME(hipErrorInvalidHandle);
    NAME(hipErrorNotFound);
    NAME(hipErrorNotReady);
    NAME(hipErrorIllegalAddress);
    NAME(hipErrorLaunchTimeOut);
    NAME(hipErrorContextIsDestroyed);
    NAME(hipErrorAssert);
    NAME(hipErrorHostMemoryNotRegistered);
    NAME(hipErrorLaunchFailure);
    NAME(hipErrorNotSupported);
    NAME(hipErrorStreamCaptureUnsupported);
    NAME(hipErrorStreamCaptureIsolation);
    NAME(hipErrorCapturedEvent);
  default:
    return "hipErrorUnknown";
  }
}

const char *hipGetErrorString(hipError_t hipError) {
  return hipGetErrorName(hipError);
}

static int initialize(unsigned flags) {
  int status = driver_initialize(flags);
  return status == NO_DEVICE && STANDIN_HIP_MAJOR == 5 ? INVALID_DEVICE : status;
}

hipError_t hipInit(unsigned flags) {
  return HIP_CALL(ANYTIME, initialize(flags));
}

hipError_t hipRuntimeGetVersion(int *runtimeVersion) {
  const int patch = 21153;
  int version = personality()->major * 10000000 + personality()->minor * 100000 + patch;
  return HIP_CALL(ANYTIME, GIVE(runtimeVersion, int, version));
}

hipError_t hipDriverGetVersion(int *driverVersion) {
  return hipRuntimeGetVersion(driverVersion);
}

static int give_device_count(int *out) {
  int status = GIVE(out, int, device_count());
  return status != OK ? status : driver_initialize(0);
}

hipError_t hipGetDeviceCount(int *count) {
  return HIP_CALL(ANYTIME, give_device_count(count));
}

hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) {
  return HIP_CALL(PLAIN, device_check(ordinal) != OK ? INVALID_DEVICE : GIVE(device, int, ordinal));
}

hipError_t hipDeviceGetName(char *name, int len, hipDevice_t device) {
  return HIP_CALL(PLAIN, device_name(name, len, device));
}

hipError_t hipDeviceGetPCIBusId(char *pciBusId, int len, int device) {
  return HIP_CALL(PLAIN, device_bus_id(pciBusId, len, device));
}

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) {
  return HIP_CALL(PLAIN, device_total_bytes(bytes, device));
}

static device_attribute translate_attribute(hipDeviceAttribute_t attribute) {
  switch (attribute) {
  case hipDeviceAttributeCanMapHostMemory:
    return ATTRIBUTE_PRESENT;
  case hipDeviceAttributeMaxPitch:
    return ATTRIBUTE_MAX_PITCH;
  case hipDeviceAttributePciBusId:
    return ATTRIBUTE_PCI_BUS;
  default:
    return ATTRIBUTE_OTHER;
  }
}

hipError_t hipDeviceGetAttribute(int *pi, hipDeviceAttribute_t attr, int deviceId) {
  return HIP_CALL(PLAIN, device_get_attribute(pi, translate_attribute(attr), deviceId));
}

hipError_t hipGetDevice(int *deviceId) {
  return HIP_CALL(PLAIN, context_get_device(deviceId));
}

hipError_t hipSetDevice(int deviceId) {
  return HIP_CALL(context_is_original_device(deviceId) ? UNDOES : PLAIN,
                  context_set_device(deviceId));
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
  return HIP_CALL(ON_DEVICE | CREATES, stream_create(stream, flags, 0));
}

hipError_t hipStreamCreate(hipStream_t *stream) {
  return hipStreamCreateWithFlags(stream, hipStreamDefault);
}

hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority) {
  return HIP_CALL(ON_DEVICE | CREATES, stream_create(stream, flags, priority));
}

hipError_t hipDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  return HIP_CALL(PLAIN, stream_priority_range(leastPriority, greatestPriority));
}

hipError_t hipStreamGetPriority(hipStream_t stream, int *priority) {
  return HIP_CALL(PLAIN, stream_get_priority(priority, stream));
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return HIP_CALL(ON_DEVICE | UNDOES, stream_destroy(stream));
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return HIP_CALL(ON_DEVICE, stream_synchronize(stream));
}

hipError_t hipStreamQuery(hipStream_t stream) {
  return HIP_CALL(ON_DEVICE, stream_query(stream));
}

int hipGetStreamDeviceId(hipStream_t stream) {
  int device = -1;
  (void)DRIVER_CALL(PLAIN, stream_get_device(&device, stream));
  return device;
}

#if STANDIN_HIP_MAJOR >= 6
EXPORTED hipError_t get_stream_device(hipStream_t stream,
                                      hipDevice_t *device) __asm__("hipStreamGetDevice");

hipError_t get_stream_device(hipStream_t stream, hipDevice_t *device) {
  return remember_error(NAMED_CALL("hipStreamGetDevice", PLAIN, stream_get_device(device, stream)));
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t fn, void *userData) {
  return HIP_CALL(ON_DEVICE, host_function_launch(stream, fn, userData));
}
#endif

static void call_back(void (*function)(void), void *stream, int status, void *argument) {
  ((hipStreamCallback_t)function)(stream, (hipError_t)status, argument);
}

hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void *userData,
                                unsigned flags) {
  stream_callback untyped = {(void (*)(void))callback, call_back};
  return HIP_CALL(ON_DEVICE, host_function_add_callback(stream, untyped, userData, flags));
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return HIP_CALL(ON_DEVICE, event_queue_wait(event, stream, flags));
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *pCaptureStatus) {
  return HIP_CALL(ON_DEVICE, capture_get_state(pCaptureStatus, stream));
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
  return HIP_CALL(capture_is_original_mode(mode) ? UNDOES : PLAIN, capture_exchange_mode(mode));
}

// The flags that weaken an event's fence are left out: the host could not trust such an event.
// The newest sources sleep only if no other flag is set, and so every version here does.
static int create_event(hipEvent_t *out, unsigned flags) {
  int status = misuse_unless_flags(flags, hipEventBlockingSync | hipEventDisableTiming |
                                              hipEventReleaseToSystem);
  return status != OK
             ? status
             : event_create(out, flags == hipEventBlockingSync, !(flags & hipEventDisableTiming));
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
  return HIP_CALL(ON_DEVICE | CREATES, create_event(event, flags));
}

hipError_t hipEventCreate(hipEvent_t *event) {
  return hipEventCreateWithFlags(event, hipEventDefault);
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return HIP_CALL(ON_DEVICE | UNDOES, event_destroy(event));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return HIP_CALL(ON_DEVICE, event_record(event, stream));
}

hipError_t hipEventQuery(hipEvent_t event) {
  return HIP_CALL(ON_DEVICE, event_query(event));
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return HIP_CALL(ON_DEVICE, event_synchronize(event));
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) {
  return HIP_CALL(ON_DEVICE, event_elapsed_ms(ms, start, stop));
}
