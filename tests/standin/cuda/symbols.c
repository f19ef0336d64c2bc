// cuGetProcAddress, and the exports that are there only to catch their callers.
#include <string.h>

#include "standin/cuda/front.h"

#include <cudaTypedefs.h>

DETECTOR(cuMemcpy, forbid_synchronous_call())
DETECTOR(cuMemcpyDtoD_v2, forbid_synchronous_call())
DETECTOR(cuMemcpy2D_v2, forbid_synchronous_call())
DETECTOR(cuMemsetD8_v2, forbid_synchronous_call())
DETECTOR(cuStreamWaitValue32_v2, forbid_memory_operation())
DETECTOR(cuStreamWaitValue64_v2, forbid_memory_operation())
DETECTOR(cuStreamWriteValue32_v2, forbid_memory_operation())
DETECTOR(cuStreamWriteValue64_v2, forbid_memory_operation())
DETECTOR(cuStreamBatchMemOp_v2, forbid_memory_operation())
DETECTOR(cuDevicePrimaryCtxReset_v2, forbid_reset())
DETECTOR(cuCtxDestroy_v2, forbid_reset())

// What dlsym finds under a base name is the oldest version, with 32-bit sizes and addresses.
DETECTOR(cuGetProcAddress, forbid_symbol())
DETECTOR(cuDeviceTotalMem, forbid_symbol())
DETECTOR(cuMemGetInfo, forbid_symbol())
DETECTOR(cuMemAlloc, forbid_symbol())
DETECTOR(cuMemAllocHost, forbid_symbol())
DETECTOR(cuMemFree, forbid_symbol())
DETECTOR(cuMemcpyHtoDAsync, forbid_symbol())
DETECTOR(cuMemcpyDtoHAsync, forbid_symbol())
DETECTOR(cuMemcpyDtoDAsync, forbid_symbol())
DETECTOR(cuMemsetD8, forbid_symbol())

// These have more arguments than the plain prototypes in cuda.h.
DETECTOR(cuStreamGetCtx_v2, forbid_symbol())
DETECTOR(cuCtxGetDevice_v2, forbid_symbol())
DETECTOR(cuCtxSynchronize_v2, forbid_symbol())

typedef void (*function)(void);

typedef struct entry {
  const char *name;
  int since;
  function address;
  bool has_per_thread_form;
} entry;

static int trap(void) {
  return DRIVER_CALL(ANYTIME, forbid_symbol());
}

// The conditional does not compile unless the function has the type that cudaTypedefs.h gives to
// that version.
#define TYPED(type, address) (function)(1 ? (address) : (type)0)
#define PLAIN_CALL(name, since)                                                                    \
  { #name, since, TYPED(PFN_##name##_v##since, name), false }
#define STREAM_CALL(name, since)                                                                   \
  { #name, since, TYPED(PFN_##name##_v##since, name), true }
#define CAUGHT(name, since, suffix)                                                                \
  { #name, since, (function)detect_##name##suffix, false }
#define ONLY_FOR_XLA(name, since)                                                                  \
  { #name, since, (function)(name), false }
#define TRAP(name, since)                                                                          \
  { #name, since, (function)trap, false }

// The versions of one name are in rising order.
static const entry symbols[] = {
    TRAP(cuGetProcAddress, 11030),
    PLAIN_CALL(cuGetProcAddress, 12000),
    PLAIN_CALL(cuGetErrorName, 6000),
    PLAIN_CALL(cuGetErrorString, 6000),
    PLAIN_CALL(cuInit, 2000),
    PLAIN_CALL(cuDriverGetVersion, 2020),
    PLAIN_CALL(cuDeviceGet, 2000),
    PLAIN_CALL(cuDeviceGetCount, 2000),
    PLAIN_CALL(cuDeviceGetName, 2000),
    PLAIN_CALL(cuDeviceGetPCIBusId, 4010),
    PLAIN_CALL(cuDeviceGetAttribute, 2000),
    TRAP(cuDeviceTotalMem, 2000),
    PLAIN_CALL(cuDeviceTotalMem, 3020),
    PLAIN_CALL(cuDevicePrimaryCtxRetain, 7000),
    TRAP(cuDevicePrimaryCtxRelease, 7000),
    PLAIN_CALL(cuDevicePrimaryCtxRelease, 11000),
    CAUGHT(cuDevicePrimaryCtxReset, 7000, _v2),
    ONLY_FOR_XLA(cuDevicePrimaryCtxSetFlags, 7000),
    CAUGHT(cuCtxDestroy, 2000, _v2),
    PLAIN_CALL(cuCtxPushCurrent, 4000),
    PLAIN_CALL(cuCtxPopCurrent, 4000),
    PLAIN_CALL(cuCtxSetCurrent, 4000),
    PLAIN_CALL(cuCtxGetCurrent, 4000),
    PLAIN_CALL(cuCtxGetDevice, 2000),
    TRAP(cuCtxGetDevice, 13000),
    ONLY_FOR_XLA(cuCtxSynchronize, 2000),
    TRAP(cuCtxSynchronize, 13000),
    TRAP(cuMemGetInfo, 2000),
    PLAIN_CALL(cuMemGetInfo, 3020),
    TRAP(cuMemAlloc, 2000),
    PLAIN_CALL(cuMemAlloc, 3020),
    TRAP(cuMemFree, 2000),
    PLAIN_CALL(cuMemFree, 3020),
    TRAP(cuMemAllocHost, 2000),
    PLAIN_CALL(cuMemAllocHost, 3020),
    PLAIN_CALL(cuMemHostAlloc, 2020),
    PLAIN_CALL(cuMemFreeHost, 2000),
    TRAP(cuMemHostRegister, 4000),
    PLAIN_CALL(cuMemHostRegister, 6050),
    PLAIN_CALL(cuMemHostUnregister, 4000),
    PLAIN_CALL(cuPointerGetAttribute, 4000),
    PLAIN_CALL(cuPointerGetAttributes, 7000),
    CAUGHT(cuMemcpy, 4000, ),
    ONLY_FOR_XLA(cuMemcpyHtoD, 2000),
    ONLY_FOR_XLA(cuMemcpyDtoH, 2000),
    CAUGHT(cuMemcpyDtoD, 2000, _v2),
    CAUGHT(cuMemcpy2D, 2000, _v2),
    CAUGHT(cuMemsetD8, 2000, _v2),
    STREAM_CALL(cuMemcpyAsync, 4000),
    TRAP(cuMemcpyHtoDAsync, 2000),
    STREAM_CALL(cuMemcpyHtoDAsync, 3020),
    TRAP(cuMemcpyDtoHAsync, 2000),
    STREAM_CALL(cuMemcpyDtoHAsync, 3020),
    TRAP(cuMemcpyDtoDAsync, 3000),
    STREAM_CALL(cuMemcpyDtoDAsync, 3020),
    TRAP(cuMemcpy2DAsync, 2000),
    STREAM_CALL(cuMemcpy2DAsync, 3020),
    {"cuMemcpyBatchAsync", 12080, TYPED(PFN_cuMemcpyBatchAsync_v12080, batch_copy_12080), true},
    STREAM_CALL(cuMemcpyBatchAsync, 13000),
    STREAM_CALL(cuMemsetD8Async, 3020),
    PLAIN_CALL(cuStreamCreate, 2000),
    PLAIN_CALL(cuStreamCreateWithPriority, 5050),
    PLAIN_CALL(cuCtxGetStreamPriorityRange, 5050),
    STREAM_CALL(cuStreamGetPriority, 5050),
    STREAM_CALL(cuStreamGetId, 12000),
    PLAIN_CALL(cuStreamDestroy, 4000),
    STREAM_CALL(cuStreamSynchronize, 2000),
    STREAM_CALL(cuStreamQuery, 2000),
    STREAM_CALL(cuStreamGetCtx, 9020),
    TRAP(cuStreamGetCtx, 12050),
    STREAM_CALL(cuStreamGetDevice, 12080),
    STREAM_CALL(cuStreamWaitEvent, 3020),
    STREAM_CALL(cuStreamIsCapturing, 10000),
    STREAM_CALL(cuStreamAddCallback, 5000),
    STREAM_CALL(cuLaunchHostFunc, 10000),
    CAUGHT(cuStreamWaitValue32, 8000, _v2),
    CAUGHT(cuStreamWaitValue64, 9000, _v2),
    CAUGHT(cuStreamWriteValue32, 8000, _v2),
    CAUGHT(cuStreamWriteValue64, 9000, _v2),
    CAUGHT(cuStreamBatchMemOp, 8000, _v2),
    PLAIN_CALL(cuThreadExchangeStreamCaptureMode, 10010),
    PLAIN_CALL(cuEventCreate, 2000),
    PLAIN_CALL(cuEventDestroy, 4000),
    STREAM_CALL(cuEventRecord, 2000),
    PLAIN_CALL(cuEventQuery, 2000),
    PLAIN_CALL(cuEventSynchronize, 2000),
    {"cuEventElapsedTime", 2000, TYPED(PFN_cuEventElapsedTime_v2000, elapsed_time_2000), false},
    PLAIN_CALL(cuEventElapsedTime, 12080),
    PLAIN_CALL(cuDeviceCanAccessPeer, 4000),
    PLAIN_CALL(cuDeviceGetDevResource, 12040),
    PLAIN_CALL(cuDevSmResourceSplitByCount, 12040),
    PLAIN_CALL(cuDevResourceGenerateDesc, 12040),
    PLAIN_CALL(cuGreenCtxCreate, 12040),
    PLAIN_CALL(cuGreenCtxDestroy, 12040),
    PLAIN_CALL(cuCtxFromGreenCtx, 12040),
    PLAIN_CALL(cuGreenCtxStreamCreate, 12050),
    PLAIN_CALL(cuStreamGetGreenCtx, 12040),
};

static function look_up(const char *name, int version, bool per_thread,
                        CUdriverProcAddressQueryResult *out_result) {
  function found = NULL;
  *out_result = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const entry *next = symbols; next < symbols + COUNT_OF(symbols); next++) {
    if (strcmp(next->name, name) != 0 || next->since > cuda_version()) {
      continue;
    }
    if (next->since <= version) {
      found = per_thread && next->has_per_thread_form ? (function)trap : next->address;
    }
    *out_result =
        found != NULL ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  return found;
}

static int give_symbol(void **out, const char *name, int version, cuuint64_t flags,
                       CUdriverProcAddressQueryResult *out_result) {
  if (name == NULL || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT, "the name is null, or a flag is unknown");
  }
  if (version > cuda_version()) {
    return misuse(INVALID_VALUE, STANDIN_WRONG_SYMBOL, "asks a driver of version %d for %s of %d",
                  cuda_version(), name, version);
  }
  CUdriverProcAddressQueryResult result;
  function found =
      look_up(name, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, &result);
  if (found == (function)trap) {
    misuse(OK, STANDIN_WRONG_SYMBOL, "version %d and flags %d select an unsafe form of %s", version,
           (int)flags, name);
  }
  if (out_result != NULL) {
    *out_result = result;
  }
  return GIVE(out, function, found);
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus) {
  return DRIVER_CALL(ANYTIME, give_symbol(pfn, symbol, cudaVersion, flags, symbolStatus));
}
