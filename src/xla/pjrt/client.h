#ifndef FY_XLA_PJRT_CLIENT_H
#define FY_XLA_PJRT_CLIENT_H

#include "base/mutex.h"
#include "ferry/pjrt.h"
#include "xla/pjrt/plugin.h"
#include "xla/pjrt/scheduler.h"

// One device, as the plugin and ferry know it. Its index is its lane in the scheduler.
typedef struct fy_paired_device {
  PJRT_Device *theirs;
  PJRT_Memory *memory;
  ferry_device *ours;
  int32_t xla_ordinal;
  int id;
} fy_paired_device;

struct ferry_pjrt_client {
  const PJRT_Api *api;
  PJRT_Client *handle;
  ferry_platform platform;
  fy_paired_device *devices;
  size_t device_count;
  ferry_pjrt_client *next_bound;
  fy_scheduler *scheduler;
  atomic_size_t references; // Executables and arrays.
  fy_mutex results_mutex;
  void *results; // The arrays behind the ferry buffers that executions have made.
};

// Fails in a forked child, which has neither the scheduler's threads nor the plugin's.
FERRY_CHECKED ferry_error *fy_client_check_process(void);

// The same for freeing, which does nothing there. A client must exist.
bool fy_client_is_inherited(void);

#endif
