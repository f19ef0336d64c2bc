#ifndef FY_XLA_PJRT_EXECUTABLE_H
#define FY_XLA_PJRT_EXECUTABLE_H

#include "xla/pjrt/client.h"
#include "xla/pjrt/signature.h"

struct ferry_pjrt_executable {
  atomic_size_t references; // The caller's and the executions'.
  ferry_pjrt_client *client;
  PJRT_LoadedExecutable *loaded;
  PJRT_Executable *program;
  fy_program_signature signature;
  size_t *lanes; // Each replica's device. Null if it runs on any one device.
  size_t replica_count;
};

// Takes `loaded`.
FERRY_CHECKED ferry_error *fy_executable_adopt(ferry_pjrt_client *client,
                                               PJRT_LoadedExecutable *loaded,
                                               ferry_pjrt_executable **out_executable);

#endif
