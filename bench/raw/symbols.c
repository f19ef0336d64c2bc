// Finds the functions in the vendors' libraries.
#include <dlfcn.h>
#include <string.h>

#include "harness.h"
#include "raw/api.h"

enum {
  CUDA_VERSION = 12000, // It picks each function's signature, whatever the driver's own version.
  CUDA_LEGACY_STREAM = 1,
};

typedef struct symbol {
  size_t offset;
  const char *cuda_name;
  const char *hip_name;
} symbol;

static const symbol symbols[] = {
    {offsetof(raw_api, allocate), "cuMemAlloc", "hipMalloc"},
    {offsetof(raw_api, free), "cuMemFree", "hipFree"},
    {offsetof(raw_api, allocate_pinned), "cuMemHostAlloc", "hipHostMalloc"},
    {offsetof(raw_api, free_pinned), "cuMemFreeHost", "hipHostFree"},
    {offsetof(raw_api, register_memory), "cuMemHostRegister", "hipHostRegister"},
    {offsetof(raw_api, unregister_memory), "cuMemHostUnregister", "hipHostUnregister"},
    {offsetof(raw_api, copy[RAW_UPLOAD]), "cuMemcpyHtoDAsync", "hipMemcpyHtoDAsync"},
    {offsetof(raw_api, copy[RAW_DOWNLOAD]), "cuMemcpyDtoHAsync", "hipMemcpyDtoHAsync"},
    {offsetof(raw_api, copy[RAW_ON_DEVICE]), "cuMemcpyDtoDAsync", "hipMemcpyDtoDAsync"},
    {offsetof(raw_api, synchronize), "cuStreamSynchronize", "hipStreamSynchronize"},
    {offsetof(raw_api, event_create), "cuEventCreate", "hipEventCreateWithFlags"},
    {offsetof(raw_api, event_destroy), "cuEventDestroy", "hipEventDestroy"},
    {offsetof(raw_api, event_record), "cuEventRecord", "hipEventRecord"},
    {offsetof(raw_api, elapsed_ms), "cuEventElapsedTime", "hipEventElapsedTime"},
    {offsetof(raw_api, get_device), "cuDeviceGet", NULL},
    {offsetof(raw_api, retain_context), "cuDevicePrimaryCtxRetain", NULL},
    {offsetof(raw_api, release_context), "cuDevicePrimaryCtxRelease", NULL},
    {offsetof(raw_api, set_context), "cuCtxSetCurrent", NULL},
    {offsetof(raw_api, set_device), NULL, "hipSetDevice"},
};

// Streams and addresses belong to one copy of a library, so no second one may be loaded.
static void *loaded_library(const char *const *names) {
  for (const char *const *name = names; *name != NULL; name++) {
    void *library = dlopen(*name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (library != NULL) {
      return library;
    }
  }
  fail("the driver's library, such as %s, is not loaded", names[0]);
}

static void bind(void *slot, const char *name, void *function) {
  if (function == NULL) {
    fail("the driver has no %s", name);
  }
  memcpy(slot, &function, sizeof function);
}

// The library's exports under these names are their 32-bit ancestors.
raw_api raw_cuda_api(void) {
  static const char *const names[] = {"libcuda.so.1", NULL};
  int (*look_up)(const char *name, void **out_function, int version, uint64_t flags, int *out_why);
  bind(&look_up, "cuGetProcAddress_v2", dlsym(loaded_library(names), "cuGetProcAddress_v2"));
  raw_api api = {0};
  for (const symbol *each = symbols; each < symbols + FY_COUNT_OF(symbols); each++) {
    if (each->cuda_name != NULL) {
      void *function = NULL;
      look_up(each->cuda_name, &function, CUDA_VERSION, CUDA_LEGACY_STREAM, NULL);
      bind((char *)&api + each->offset, each->cuda_name, function);
    }
  }
  return api;
}

raw_api raw_hip_api(void) {
  static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                      NULL};
  void *library = loaded_library(names);
  raw_api api = {0};
  for (const symbol *each = symbols; each < symbols + FY_COUNT_OF(symbols); each++) {
    if (each->hip_name != NULL) {
      bind((char *)&api + each->offset, each->hip_name, dlsym(library, each->hip_name));
    }
  }
  return api;
}
