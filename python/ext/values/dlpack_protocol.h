// The parts of DLPack's Python protocol that both producers and consumers need.
#ifndef FY_EXT_VALUES_DLPACK_PROTOCOL_H
#define FY_EXT_VALUES_DLPACK_PROTOCOL_H

#include "runtime/core.h"

#include <dlpack/dlpack.h>

// A consumer renames a capsule to say that calling the deleter is now its own duty.
#define FY_CAPSULE "dltensor_versioned"
#define FY_USED_CAPSULE "used_dltensor_versioned"
#define FY_LEGACY_CAPSULE "dltensor"
#define FY_USED_LEGACY_CAPSULE "used_dltensor"

// Version 1.1 added the 8- and 4-bit floats.
enum {
  FY_DLPACK_MAJOR = 1,
  FY_DLPACK_MINOR = 1
};

// Returns zero for a device that ferry cannot reach.
static inline ferry_platform fy_platform_of_dlpack(int device_type) {
  switch (device_type) {
  case kDLCPU:
  case kDLCUDAHost:
  case kDLROCMHost:
    return FERRY_PLATFORM_HOST;
  case kDLCUDA:
  case kDLCUDAManaged:
    return FERRY_PLATFORM_CUDA;
  case kDLROCM:
    return FERRY_PLATFORM_ROCM;
  default:
    return 0;
  }
}

#endif
