// HIP's calls for memory and copies.
#include <string.h>

#include "standin/hip/front.h"

#if HIP_VERSION_MAJOR >= 7
typedef const void *upload_source;
#else
typedef void *upload_source;
#endif

#define NO_DEVICE_ID (-2)

hipError_t hipMemGetInfo(size_t *free, size_t *total) {
  return HIP_CALL(ON_DEVICE, device_memory_info(free, total));
}

hipError_t hipMalloc(void **ptr, size_t size) {
  return HIP_CALL(ON_DEVICE | CREATES, memory_allocate(ptr, DEVICE_MEMORY, size, (pinning){0}));
}

hipError_t hipFree(void *ptr) {
  return HIP_CALL(ON_DEVICE | UNDOES, memory_free(DEVICE_MEMORY, (uintptr_t)ptr));
}

static int allocate_pinned(void **out, size_t bytes, unsigned flags) {
  unsigned coherence =
      (flags & hipHostMallocCoherent) ? hipHostMallocCoherent : hipHostMallocNonCoherent;
  int status = misuse_unless_flags(flags, hipHostMallocPortable | hipHostMallocMapped | coherence |
                                              hipHostMallocWriteCombined | hipHostMallocNumaUser);
  bool portable = flags == hipHostMallocDefault || (flags & hipHostMallocPortable);
  pinning how = {flags, portable, .follows_policy = flags & hipHostMallocNumaUser};
  return status != OK ? status : memory_allocate(out, PINNED_MEMORY, bytes, how);
}

hipError_t hipHostMalloc(void **ptr, size_t size, unsigned flags) {
  return HIP_CALL(ON_DEVICE | CREATES, allocate_pinned(ptr, size, flags));
}

hipError_t hipHostFree(void *ptr) {
  return HIP_CALL(ON_DEVICE | UNDOES, memory_free(PINNED_MEMORY, (uintptr_t)ptr));
}

hipError_t hipHostRegister(void *hostPtr, size_t sizeBytes, unsigned flags) {
  bool portable = flags == hipHostRegisterDefault || (flags & hipHostRegisterPortable);
  pinning how = {.flags = flags, .portable = portable};
  return HIP_CALL(ON_DEVICE | CREATES, memory_register(hostPtr, sizeBytes, how));
}

hipError_t hipHostUnregister(void *hostPtr) {
  return HIP_CALL(ON_DEVICE | UNDOES, memory_free(REGISTERED_MEMORY, (uintptr_t)hostPtr));
}

// From 6.0 the types start at 1, and 0 means unregistered.
static unsigned memory_type(const memory_range *range) {
  return (unsigned)(STANDIN_HIP_MAJOR >= 6) + (range->kind == DEVICE_MEMORY);
}

static int give_all_attributes(hipPointerAttribute_t *out, void *pointer) {
  const memory_range *range = memory_range_at((uintptr_t)pointer);
  if (range == NULL && STANDIN_HIP_MAJOR < 6) {
    return INVALID_VALUE;
  }
  hipPointerAttribute_t attributes = {.device = NO_DEVICE_ID};
  if (range != NULL) {
    unsigned type = memory_type(range);
    memcpy(&attributes, &type, sizeof type); // The first field, whose name depends on the header.
    attributes.device = range->device;
    attributes.devicePointer = pointer;
    attributes.hostPointer = range->kind == DEVICE_MEMORY ? NULL : pointer;
    attributes.allocationFlags = range->portable ? hipHostMallocPortable : 0;
  }
  return call_give(out, &attributes, sizeof attributes);
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *ptr) {
  return HIP_CALL(PLAIN, give_all_attributes(attributes, (void *)ptr));
}

// The widths are those that AMD's runtime writes, which cuts a size down to 32 bits.
static int give_attribute(void *out, hipPointer_attribute attribute, void *pointer) {
  const memory_range *range = memory_range_at((uintptr_t)pointer);
  if (range == NULL) {
    return INVALID_VALUE;
  }
  switch (attribute) {
  case HIP_POINTER_ATTRIBUTE_MEMORY_TYPE:
    return GIVE(out, uint32_t, memory_type(range));
  case HIP_POINTER_ATTRIBUTE_DEVICE_POINTER:
    return GIVE(out, void *, pointer);
  case HIP_POINTER_ATTRIBUTE_HOST_POINTER:
    return range->kind == DEVICE_MEMORY ? INVALID_VALUE : GIVE(out, void *, pointer);
  case HIP_POINTER_ATTRIBUTE_IS_MANAGED:
    return GIVE(out, bool, false);
  case HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return GIVE(out, int, range->device);
  case HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return GIVE(out, uintptr_t, range->base);
  case HIP_POINTER_ATTRIBUTE_RANGE_SIZE:
    return GIVE(out, uint32_t, (uint32_t)range->bytes);
  default:
    return NOT_SUPPORTED;
  }
}

hipError_t hipPointerGetAttribute(void *data, hipPointer_attribute attribute, hipDeviceptr_t ptr) {
  return HIP_CALL(PLAIN, give_attribute(data, attribute, ptr));
}

static int give_each_attribute(void **outs, const hipPointer_attribute *attributes, unsigned count,
                               void *pointer) {
  int status = OK;
  for (unsigned i = 0; status == OK && i < count; i++) {
    status = give_attribute(outs[i], attributes[i], pointer);
  }
  return status;
}

hipError_t hipDrvPointerGetAttributes(unsigned numAttributes, hipPointer_attribute *attributes,
                                      void **data, hipDeviceptr_t ptr) {
  return HIP_CALL(PLAIN, give_each_attribute(data, attributes, numAttributes, ptr));
}

// The base is that of the runtime's own allocation, and registered memory has none.
static int give_range(hipDeviceptr_t *out_base, size_t *out_bytes, void *pointer) {
  const memory_range *range = memory_range_at((uintptr_t)pointer);
  if (range == NULL) {
    return STANDIN_HIP_MAJOR < 6 ? hipErrorInvalidDevicePointer : hipErrorNotFound;
  }
  int status = GIVE(out_base, uintptr_t, range->kind == REGISTERED_MEMORY ? 0 : range->base);
  return status != OK ? status : GIVE(out_bytes, size_t, range->bytes);
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t *pbase, size_t *psize, hipDeviceptr_t dptr) {
  return HIP_CALL(PLAIN, give_range(pbase, psize, dptr));
}

static standin_direction translate_kind(hipMemcpyKind kind) {
  switch (kind) {
  case hipMemcpyHostToHost:
    return STANDIN_HOST_TO_HOST;
  case hipMemcpyHostToDevice:
    return STANDIN_HOST_TO_DEVICE;
  case hipMemcpyDeviceToHost:
    return STANDIN_DEVICE_TO_HOST;
  case hipMemcpyDeviceToDevice:
    return STANDIN_DEVICE_TO_DEVICE;
  default:
    return ANY_DIRECTION;
  }
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind,
                          hipStream_t stream) {
  return HIP_CALL(
      ON_DEVICE, copy_one(stream, translate_kind(kind), (uintptr_t)dst, (uintptr_t)src, sizeBytes));
}

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t dst, upload_source src, size_t sizeBytes,
                              hipStream_t stream) {
  return hipMemcpyAsync(dst, src, sizeBytes, hipMemcpyHostToDevice, stream);
}

hipError_t hipMemcpyDtoHAsync(void *dst, hipDeviceptr_t src, size_t sizeBytes, hipStream_t stream) {
  return hipMemcpyAsync(dst, src, sizeBytes, hipMemcpyDeviceToHost, stream);
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t dst, hipDeviceptr_t src, size_t sizeBytes,
                              hipStream_t stream) {
  return hipMemcpyAsync(dst, src, sizeBytes, hipMemcpyDeviceToDevice, stream);
}

hipError_t hipMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                            size_t height, hipMemcpyKind kind, hipStream_t stream) {
  copy_request first = {.to = (uintptr_t)dst, .from = (uintptr_t)src, .bytes = width};
  copy_rows rows = {.count = height, .to_pitch = dpitch, .from_pitch = spitch};
  return HIP_CALL(ON_DEVICE, copy_2d(stream, translate_kind(kind), first, rows));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t dest, unsigned char value, size_t count,
                            hipStream_t stream) {
  return HIP_CALL(ON_DEVICE, copy_fill(stream, (uintptr_t)dest, value, count));
}

hipError_t hipMemsetAsync(void *dst, int value, size_t sizeBytes, hipStream_t stream) {
  return hipMemsetD8Async(dst, (unsigned char)value, sizeBytes, stream);
}
