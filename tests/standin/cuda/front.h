// cuda.h, with each function that the stand-in defines exported.
#ifndef STANDIN_CUDA_FRONT_H
#define STANDIN_CUDA_FRONT_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "standin/engine/task.h"

// The batch copy of 12.8, whose name cuda.h now gives to its successor.
EXPORTED CUresult batch_copy_12080(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes,
                                   size_t count, CUmemcpyAttributes *attrs, size_t *attrsIdxs,
                                   size_t numAttrs, size_t *failIdx,
                                   CUstream hStream) __asm__("cuMemcpyBatchAsync");

// Likewise. The two differ only in which errors of other work they report.
EXPORTED CUresult elapsed_time_2000(float *pMilliseconds, CUevent hStart,
                                    CUevent hEnd) __asm__("cuEventElapsedTime");

#define MULTIPROCESSORS 132

static inline int cuda_version(void) {
  return personality()->major * 1000 + personality()->minor * 10;
}

int kernel_task_new(task **out, const CUDA_KERNEL_NODE_PARAMS *call);

// A driver older than `version` does not have the function at all.
#define SINCE(version, body) (cuda_version() < (version) ? forbid_symbol() : (body))

#endif
