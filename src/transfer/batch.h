// Collects copies for one submission. Where the device works in place they are made at once
// instead.
#ifndef FY_TRANSFER_BATCH_H
#define FY_TRANSFER_BATCH_H

#include <stdlib.h>
#include <string.h>

#include "layout/layout.h"
#include "platform/driver.h"

enum {
  FY_BATCH_INLINE_COPIES = 64,
  FY_MAX_INLINE_MEMCPY_BYTES = 4096,
};

typedef struct fy_batch {
  fy_copy *copies; // Null: copy at once.
  size_t count;
  fy_copy inline_copies[FY_BATCH_INLINE_COPIES];
} fy_batch;

static inline void fy_batch_init_immediate(fy_batch *batch) {
  batch->copies = NULL;
}

static inline FERRY_CHECKED ferry_error *fy_batch_init(fy_batch *batch, size_t capacity) {
  batch->count = 0;
  batch->copies = capacity <= FY_BATCH_INLINE_COPIES ? batch->inline_copies
                                                     : malloc(capacity * sizeof(fy_copy));
  return batch->copies ? NULL : fy_out_of_memory();
}

static inline void fy_batch_destroy(fy_batch *batch) {
  if (batch->copies != batch->inline_copies) {
    free(batch->copies);
  }
}

static inline void fy_batch_add(fy_batch *batch, void *destination, const void *source,
                                size_t bytes) {
  if (bytes == 0) {
    return;
  }
  if (batch->copies != NULL) {
    batch->copies[batch->count++] = (fy_copy){destination, source, bytes};
  } else if (bytes <= FY_MAX_INLINE_MEMCPY_BYTES) {
    memcpy(destination, source, bytes);
  } else {
    fy_copy_bytes(destination, source, bytes);
  }
}

#endif
