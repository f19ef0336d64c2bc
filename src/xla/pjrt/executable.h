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
  bool *is_aliased; // It says of each parameter whether a result may reuse its memory.
  // It holds the index in the client of each of its devices, or is null if it runs on any one.
  size_t *lanes;
  size_t device_count;
  size_t partition_count;
};

// Makes an executable that owns `loaded`. A failure destroys `loaded`.
FERRY_CHECKED ferry_error *fy_executable_adopt(ferry_pjrt_client *client,
                                               PJRT_LoadedExecutable *loaded,
                                               ferry_pjrt_executable **out_executable);

// Returns whether the bytes start with the header that ferry_pjrt_executable_serialize writes.
bool fy_is_saved_executable(const void *data, size_t bytes);

#endif
