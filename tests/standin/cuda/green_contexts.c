// CUDA's calls for green contexts. Their shares of the multiprocessors are only counted.
#include "standin/cuda/front.h"

#define SMALLEST_SHARE 8

static CUdevResource share_of(unsigned multiprocessors) {
  return (CUdevResource){.type = CU_DEV_RESOURCE_TYPE_SM,
                         .sm = {multiprocessors, SMALLEST_SHARE, SMALLEST_SHARE}};
}

static int give_resource(CUdevResource *out, int device, CUdevResourceType type) {
  CUdevResource whole = share_of(MULTIPROCESSORS);
  int status = type == CU_DEV_RESOURCE_TYPE_SM ? device_check(device) : INVALID_VALUE;
  return status != OK ? status : call_give(out, &whole, sizeof whole);
}

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
  return DRIVER_CALL(PLAIN, SINCE(12040, give_resource(resource, device, type)));
}

// Without `out_groups` it only tells how many there could be.
static int split(CUdevResource *out_groups, unsigned *count, const CUdevResource *whole,
                 CUdevResource *out_rest, unsigned least) {
  if (count == NULL || whole == NULL || least > whole->sm.smCount) {
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT, "a pointer is null, or a group too large");
  }
  unsigned total = whole->sm.smCount;
  unsigned each =
      least == 0 ? SMALLEST_SHARE : (least + SMALLEST_SHARE - 1) / SMALLEST_SHARE * SMALLEST_SHARE;
  *count = out_groups != NULL && *count < total / each ? *count : total / each;
  for (unsigned i = 0; out_groups != NULL && i < *count; i++) {
    out_groups[i] = share_of(each);
  }
  if (out_rest != NULL) {
    *out_rest = share_of(total - *count * each);
  }
  return OK;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *result, unsigned *nbGroups,
                                     const CUdevResource *input, CUdevResource *remaining,
                                     unsigned useFlags, unsigned minCount) {
  (void)useFlags;
  return DRIVER_CALL(PLAIN, SINCE(12040, split(result, nbGroups, input, remaining, minCount)));
}

static char descriptor;

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *phDesc, CUdevResource *resources,
                                   unsigned nbResources) {
  return DRIVER_CALL(PLAIN, SINCE(12040, resources == NULL || nbResources == 0
                                             ? INVALID_VALUE
                                             : GIVE(phDesc, void *, &descriptor)));
}

static int create(CUgreenCtx *out, const void *resources, int device, unsigned flags) {
  if (resources != &descriptor || flags != CU_GREEN_CTX_DEFAULT_STREAM) {
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT,
                  "needs a descriptor, and the flag for a default stream");
  }
  return green_create(out, device);
}

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned flags) {
  return DRIVER_CALL(ON_DEVICE | CREATES, SINCE(12040, create(phCtx, desc, dev, flags)));
}

CUresult cuGreenCtxDestroy(CUgreenCtx hCtx) {
  return DRIVER_CALL(UNDOES, SINCE(12040, green_destroy(hCtx)));
}

CUresult cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx hCtx) {
  return DRIVER_CALL(PLAIN, SINCE(12040, green_get_context(pContext, hCtx)));
}

CUresult cuGreenCtxStreamCreate(CUstream *phStream, CUgreenCtx greenCtx, unsigned flags,
                                int priority) {
  return DRIVER_CALL(ON_DEVICE | CREATES,
                     SINCE(12050, green_create_stream(phStream, greenCtx, flags, priority)));
}

CUresult cuStreamGetGreenCtx(CUstream hStream, CUgreenCtx *phCtx) {
  return DRIVER_CALL(PLAIN, SINCE(12040, green_of_stream(phCtx, hStream)));
}
