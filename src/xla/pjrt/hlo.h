// These functions fetch and search a program's optimized HLO. It is the one form that every program
// has, whether it came as text, as bytecode or as a saved executable, and in whichever dialect.
#ifndef FY_XLA_PJRT_HLO_H
#define FY_XLA_PJRT_HLO_H

#include "xla/pjrt/plugin.h"
#include "xla/pjrt/proto.h"

typedef struct fy_hlo {
  char *memory;
  fy_proto module; // It is an xla.HloModuleProto in that memory.
} fy_hlo;

// The caller zeroes `hlo` first, and must free its memory even after a failure.
FERRY_CHECKED ferry_error *fy_hlo_fetch(fy_hlo *hlo, const PJRT_Api *api,
                                        PJRT_Executable *executable);

// Refuses XLA's own infeed and outfeed instructions.
FERRY_CHECKED ferry_error *fy_hlo_check_feeds(fy_proto module);

// Sets the flag of each of the `count` parameters whose memory a result may reuse.
void fy_hlo_mark_aliased(fy_proto module, bool *is_aliased, size_t count);

#endif
