// A latch whose waits take a ferry_cancel. Only libferry's own waits can watch one, so the latch is
// an infeed that stays empty, and opening the latch closes it.
#ifndef FY_XLA_PJRT_LATCH_H
#define FY_XLA_PJRT_LATCH_H

#include "base/error.h"
#include "ferry/infeed.h"

typedef struct fy_latch {
  ferry_infeed *feed;
  ferry_shape *nothing;
} fy_latch;

// `latch` starts zeroed, and needs freeing even after a failure.
FERRY_CHECKED ferry_error *fy_latch_create(fy_latch *latch);
void fy_latch_free(fy_latch *latch);

void fy_latch_open(fy_latch *latch);
FERRY_CHECKED ferry_error *fy_latch_wait(fy_latch *latch, int64_t timeout_ns, ferry_cancel *cancel);

#endif
