// What a device says that it is: an H100, since XLA compiles for what it finds.
#include "standin/cuda/front.h"

#define HAS(name, value) [CU_DEVICE_ATTRIBUTE_##name] = (value)

static const int h100[CU_DEVICE_ATTRIBUTE_MAX] = {
    HAS(COMPUTE_CAPABILITY_MAJOR, 9),
    HAS(COMPUTE_CAPABILITY_MINOR, 0),
    HAS(MULTIPROCESSOR_COUNT, MULTIPROCESSORS),
    HAS(WARP_SIZE, 32),
    HAS(CLOCK_RATE, 1980000),
    HAS(MEMORY_CLOCK_RATE, 2619000),
    HAS(GLOBAL_MEMORY_BUS_WIDTH, 5120),
    HAS(L2_CACHE_SIZE, 50 << 20),
    HAS(MAX_THREADS_PER_BLOCK, 1024),
    HAS(MAX_THREADS_PER_MULTIPROCESSOR, 2048),
    HAS(MAX_BLOCKS_PER_MULTIPROCESSOR, 32),
    HAS(MAX_BLOCK_DIM_X, 1024),
    HAS(MAX_BLOCK_DIM_Y, 1024),
    HAS(MAX_BLOCK_DIM_Z, 64),
    HAS(MAX_GRID_DIM_X, INT32_MAX),
    HAS(MAX_GRID_DIM_Y, 65535),
    HAS(MAX_GRID_DIM_Z, 65535),
    HAS(MAX_REGISTERS_PER_BLOCK, 65536),
    HAS(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10),
    HAS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 << 10),
    HAS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 228 << 10),
    HAS(RESERVED_SHARED_MEMORY_PER_BLOCK, 1 << 10),
    HAS(UNIFIED_ADDRESSING, 1),
    HAS(CAN_MAP_HOST_MEMORY, 1),
    HAS(HOST_REGISTER_SUPPORTED, 1),
    HAS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
};

static int give_attribute(int *out, CUdevice_attribute attribute, int device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_MAX_PITCH) {
    return device_get_attribute(out, ATTRIBUTE_MAX_PITCH, device);
  }
  if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) {
    return device_get_attribute(out, ATTRIBUTE_PCI_BUS, device);
  }
  int status = device_check(device);
  return status != OK ? status : GIVE(out, int, attribute < COUNT_OF(h100) ? h100[attribute] : 0);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  return DRIVER_CALL(PLAIN, give_attribute(pi, attrib, dev));
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev) {
  return DRIVER_CALL(PLAIN, GIVE(canAccessPeer, int, dev != peerDev));
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  return DRIVER_CALL(PLAIN, stream_priority_range(leastPriority, greatestPriority));
}
