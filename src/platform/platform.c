// What a platform's number stands for: its name, its pointer size and its driver.
#include "base/fork.h"
#include "base/numbers.h"
#include "platform/gpu.h"
#include "platform/host.h"
#include "platform/tracing.h"
#include "pointer_bytes.h"

typedef struct platform_entry {
  const char *name;
  int32_t pointer_bytes;
  const fy_gpu_vendor *vendor;
} platform_entry;

static const platform_entry platforms[] = {
    [FERRY_PLATFORM_HOST] = {"host", FY_POINTER_BYTES_HOST, NULL},
    [FERRY_PLATFORM_CUDA] = {"cuda", FY_POINTER_BYTES_CUDA, &fy_cuda_vendor},
    [FERRY_PLATFORM_ROCM] = {"rocm", FY_POINTER_BYTES_ROCM, &fy_rocm_vendor},
};

static _Atomic(fy_gpu *) loaded[FY_COUNT_OF(platforms)];

// The first entry is empty, and answers for every number that is no platform.
static const platform_entry *entry_of(ferry_platform platform) {
  return &platforms[(size_t)platform < FY_COUNT_OF(platforms) ? platform : 0];
}

const char *ferry_platform_name(ferry_platform platform) {
  return entry_of(platform)->name;
}

int32_t ferry_platform_pointer_bytes(ferry_platform platform) {
  return entry_of(platform)->pointer_bytes;
}

ferry_error *fy_driver_load(ferry_platform platform, const fy_driver **out_driver) {
  if (ferry_platform_name(platform) == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "%d is no platform; the platforms are 1 (host), 2 (cuda) and 3 (rocm)",
                    (int)platform);
  }
  fy_fork_watch();
  FY_TRY(fy_fork_check());
  const fy_gpu_vendor *vendor = entry_of(platform)->vendor;
  if (vendor != NULL) {
    FY_TRY(fy_gpu_load(vendor, &loaded[platform], out_driver));
  } else {
    *out_driver = &fy_host_driver;
  }
  fy_tracing_start();
  return NULL;
}
