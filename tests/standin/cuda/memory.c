// CUDA's calls for memory and copies.
#include <stdlib.h>

#include "standin/cuda/front.h"

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return DRIVER_CALL(ON_DEVICE, device_memory_info(free, total));
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  return DRIVER_CALL(ON_DEVICE | CREATES,
                     memory_allocate(dptr, DEVICE_MEMORY, bytesize, (pinning){0}));
}

CUresult cuMemFree(CUdeviceptr dptr) {
  return DRIVER_CALL(ON_DEVICE | UNDOES, memory_free(DEVICE_MEMORY, dptr));
}

static int allocate_pinned(void **out, size_t bytes, unsigned flags) {
  int status = misuse_unless_flags(flags, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                                              CU_MEMHOSTALLOC_WRITECOMBINED);
  pinning how = {flags, flags & CU_MEMHOSTALLOC_PORTABLE, .follows_policy = true};
  return status != OK ? status : memory_allocate(out, PINNED_MEMORY, bytes, how);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
  return DRIVER_CALL(ON_DEVICE | CREATES, allocate_pinned(pp, bytesize, Flags));
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
  return DRIVER_CALL(ON_DEVICE | CREATES, allocate_pinned(pp, bytesize, 0));
}

CUresult cuMemFreeHost(void *p) {
  return DRIVER_CALL(ON_DEVICE | UNDOES, memory_free(PINNED_MEMORY, (uintptr_t)p));
}

// The imitated devices lack read-only registration, as a real one may.
CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
  pinning how = {.flags = Flags, .portable = Flags & CU_MEMHOSTREGISTER_PORTABLE};
  return DRIVER_CALL(ON_DEVICE | CREATES, (Flags & CU_MEMHOSTREGISTER_READ_ONLY)
                                              ? NOT_SUPPORTED
                                              : memory_register(p, bytesize, how));
}

CUresult cuMemHostUnregister(void *p) {
  return DRIVER_CALL(ON_DEVICE | UNDOES, memory_free(REGISTERED_MEMORY, (uintptr_t)p));
}

// Ordinary memory gets zeros.
static int give_attribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
  const memory_range *range = memory_range_at(address);
  bool known = range != NULL;
  bool on_host = known && range->kind != DEVICE_MEMORY;
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    return GIVE(out, void *, known ? context_handle(range->device) : NULL);
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    return GIVE(out, unsigned, !known ? 0 : on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    return GIVE(out, CUdeviceptr, known ? address : 0);
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    return GIVE(out, CUdeviceptr, on_host ? address : 0);
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    return GIVE(out, bool, false); // Documented only as "a boolean", so one byte may be all.
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return GIVE(out, int, known ? range->device : CU_DEVICE_INVALID);
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return GIVE(out, CUdeviceptr, known ? range->base : 0);
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return GIVE(out, size_t, known ? range->bytes : 0);
  case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    return GIVE(out, unsigned, CU_MEM_HANDLE_TYPE_NONE);
  default:
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT, "attribute %d is not imitated", attribute);
  }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  return DRIVER_CALL(PLAIN, memory_range_at(ptr) == NULL ? INVALID_VALUE
                                                         : give_attribute(data, attribute, ptr));
}

static int give_attributes(void **outs, const CUpointer_attribute *attributes, unsigned count,
                           CUdeviceptr address) {
  int status = OK;
  for (unsigned i = 0; status == OK && i < count; i++) {
    status = give_attribute(outs[i], attributes[i], address);
  }
  return status;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr) {
  return DRIVER_CALL(PLAIN, give_attributes(data, attributes, numAttributes, ptr));
}

static int give_range(CUdeviceptr *out_base, size_t *out_bytes, CUdeviceptr address) {
  const memory_range *range = memory_range_at(address);
  if (range == NULL) {
    return NOT_FOUND;
  }
  int status = out_base == NULL ? OK : GIVE(out_base, CUdeviceptr, range->base);
  return out_bytes == NULL ? status : GIVE(out_bytes, size_t, range->bytes);
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr) {
  return DRIVER_CALL(PLAIN, give_range(pbase, psize, dptr));
}

static int copy_synchronously(uintptr_t to, uintptr_t from, size_t bytes) {
  return called_by_xla() ? copy_now(to, from, bytes) : forbid_synchronous_call();
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount) {
  return DRIVER_CALL(ANYTIME, copy_synchronously(dstDevice, (uintptr_t)srcHost, ByteCount));
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount) {
  return DRIVER_CALL(ANYTIME, copy_synchronously((uintptr_t)dstHost, srcDevice, ByteCount));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, copy_one(hStream, ANY_DIRECTION, dst, src, ByteCount));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, copy_one(hStream, STANDIN_HOST_TO_DEVICE, dstDevice,
                                         (uintptr_t)srcHost, ByteCount));
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, copy_one(hStream, STANDIN_DEVICE_TO_HOST, (uintptr_t)dstHost,
                                         srcDevice, ByteCount));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE,
                     copy_one(hStream, STANDIN_DEVICE_TO_DEVICE, dstDevice, srcDevice, ByteCount));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream) {
  (void)dstContext, (void)srcContext;
  return DRIVER_CALL(ON_DEVICE, copy_one(hStream, ANY_DIRECTION, dstDevice, srcDevice, ByteCount));
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, task_submit(hStream, task_fill(dstDevice, ui, sizeof ui, N)));
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, copy_fill(hStream, dstDevice, uc, N));
}

static int copy_rectangle(const CUDA_MEMCPY2D *copy, CUstream stream) {
  bool from_host = copy->srcMemoryType == CU_MEMORYTYPE_HOST;
  bool to_host = copy->dstMemoryType == CU_MEMORYTYPE_HOST;
  bool unified =
      copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED || copy->dstMemoryType == CU_MEMORYTYPE_UNIFIED;
  standin_direction to_device = from_host ? STANDIN_HOST_TO_DEVICE : STANDIN_DEVICE_TO_DEVICE;
  standin_direction back = from_host ? STANDIN_HOST_TO_HOST : STANDIN_DEVICE_TO_HOST;
  standin_direction stated = to_host ? back : to_device;
  copy_request first = {
      .to = (to_host ? (uintptr_t)copy->dstHost : copy->dstDevice) + copy->dstY * copy->dstPitch,
      .from =
          (from_host ? (uintptr_t)copy->srcHost : copy->srcDevice) + copy->srcY * copy->srcPitch,
      .bytes = copy->WidthInBytes,
  };
  copy_rows rows = {copy->Height, copy->dstPitch, copy->srcPitch, copy->dstXInBytes,
                    copy->srcXInBytes};
  return copy_2d(stream, unified ? ANY_DIRECTION : stated, first, rows);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *pCopy, CUstream hStream) {
  return DRIVER_CALL(ON_DEVICE, copy_rectangle(pCopy, hStream));
}

typedef struct batch {
  const CUdeviceptr *destinations;
  const CUdeviceptr *sources;
  const size_t *sizes;
  size_t count;
  const CUmemcpyAttributes *attributes;
  const size_t *first_members;
  size_t attribute_count;
} batch;

static bool is_well_formed(const batch *copies) {
  bool good = copies->destinations != NULL && copies->sources != NULL && copies->sizes != NULL &&
              copies->attributes != NULL && copies->first_members != NULL &&
              copies->attribute_count > 0;
  for (size_t i = 0; good && i < copies->attribute_count; i++) {
    size_t first = copies->first_members[i];
    CUmemcpySrcAccessOrder order = copies->attributes[i].srcAccessOrder;
    good = (i == 0 ? first == 0 : first > copies->first_members[i - 1]) && first < copies->count &&
           order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
  }
  return good;
}

static int queue_batch(const batch *copies, CUstream stream) {
  static const source_order orders[] = {
      [CU_MEMCPY_SRC_ACCESS_ORDER_STREAM] = READ_IN_STREAM_ORDER,
      [CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL] = READ_DURING_CALL,
      [CU_MEMCPY_SRC_ACCESS_ORDER_ANY] = READ_AT_ANY_TIME,
  };
  if (!is_well_formed(copies)) {
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT,
                  "each member of a batch needs attributes with a source access order");
  }
  copy_request *requests = calloc(copies->count, sizeof *requests);
  if (requests == NULL) {
    return OUT_OF_MEMORY;
  }
  for (size_t i = 0, run = 0; i < copies->count; i++) {
    run += run + 1 < copies->attribute_count && copies->first_members[run + 1] == i;
    requests[i] = (copy_request){copies->destinations[i], copies->sources[i], copies->sizes[i],
                                 orders[copies->attributes[run].srcAccessOrder]};
  }
  int status = copy_batch(stream, requests, copies->count);
  free(requests);
  return status;
}

CUresult batch_copy_12080(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                          CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs,
                          size_t *failIdx, CUstream hStream) {
  const batch copies = {dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs};
  CUresult result =
      NAMED_CALL("cuMemcpyBatchAsync", ON_DEVICE, SINCE(12080, queue_batch(&copies, hStream)));
  if (result == CUDA_ERROR_INVALID_VALUE && failIdx != NULL) {
    *failIdx = SIZE_MAX; // No member in particular.
  }
  return result;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs,
                            CUstream hStream) {
  const batch copies = {dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs};
  return DRIVER_CALL(ON_DEVICE, SINCE(13000, queue_batch(&copies, hStream)));
}
