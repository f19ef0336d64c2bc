// A placement says which devices a program is compiled for. It comes from the caller's options and
// the module's attributes, and is checked against what the plugin has made of them.
#ifndef FY_XLA_PJRT_PLACEMENT_H
#define FY_XLA_PJRT_PLACEMENT_H

#include "xla/pjrt/executable.h"
#include "xla/pjrt/mlir.h"

typedef struct fy_placement {
  size_t replicas;
  size_t partitions;
  bool is_portable; // It runs on one device, which is chosen at each run.
} fy_placement;

// The placement fits the client, and so do the devices in `options`, if there are any.
FERRY_CHECKED ferry_error *fy_placement_choose(const ferry_pjrt_client *client,
                                               const ferry_pjrt_compile_options *options,
                                               const fy_mlir_facts *module,
                                               fy_placement *out_placement);

// Refuses an executable that may have fewer partitions than its module asks for.
FERRY_CHECKED ferry_error *fy_placement_check(const ferry_pjrt_executable *executable,
                                              const ferry_pjrt_compile_options *options,
                                              const fy_mlir_facts *module);

#endif
