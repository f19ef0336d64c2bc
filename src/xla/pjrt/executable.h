#ifndef FY_XLA_PJRT_EXECUTABLE_H
#define FY_XLA_PJRT_EXECUTABLE_H

#include "xla/pjrt/client.h"
#include "xla/pjrt/signature.h"

struct ferry_pjrt_executable {
  atomic_size_t references; // The caller holds one, and so does each execution.
  ferry_pjrt_client *client;
  PJRT_LoadedExecutable *loaded;
  PJRT_Executable *program;
  fy_program_signature signature;
  // It holds the index of each replica's device, or is null if the program runs on any one device.
  size_t *lanes;
  size_t replica_count;
};

// Makes an executable that owns `loaded`. A failure destroys `loaded`.
FERRY_CHECKED ferry_error *fy_executable_adopt(ferry_pjrt_client *client,
                                               PJRT_LoadedExecutable *loaded,
                                               ferry_pjrt_executable **out_executable);

#endif
