#ifndef FY_XLA_PJRT_CLIENT_H
#define FY_XLA_PJRT_CLIENT_H

#include "base/mutex.h"
#include "ferry/pjrt.h"
#include "xla/pjrt/plugin.h"
#include "xla/pjrt/scheduler.h"

// This pairs a plugin's device with ferry's. Its index in the client is its lane in the scheduler.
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
  bool is_adopted; // The handle is the caller's to destroy.
  ferry_platform platform;
  fy_paired_device *devices;
  size_t device_count;
  bool has_unpaired_devices; // The plugin has more than the manager.
  ferry_buffer *anchor;      // An empty one, for which the manager refuses to be destroyed.
  ferry_pjrt_client *next_bound;
  fy_scheduler *scheduler;
  atomic_size_t references; // Each executable and each array holds one.
  fy_mutex wrapped_mutex;
  void *wrapped; // This search tree finds an array by the ferry buffer that wraps it.
};

// Fails in a forked child, which has neither the scheduler's threads nor the plugin's.
FERRY_CHECKED ferry_error *fy_client_check_process(void);

// Returns whether this is a forked child, where freeing does nothing. A client must have been made.
bool fy_client_is_inherited(void);

#endif
