// Copies and conversions that threads share as one job, so that many small leaves move as quickly
// as one large array. A member may run at any time until the batch is finished, and in any order,
// so none may depend on another.
#ifndef FY_LAYOUT_BATCH_H
#define FY_LAYOUT_BATCH_H

#include "base/numbers.h"
#include "layout/layout.h"

// A full batch runs what it has and starts again.
#define FY_BATCH_MEMBERS 256
// Less than this is never shared and never bypasses the cache, so nothing is gained by listing it.
#define FY_MIN_BATCH_BYTES (256 * FY_KIB)
// Listing a shorter copy takes about as long as making it.
#define FY_MIN_LISTED_BYTES 512

// A stretch of an image, to be moved from or to its host array.
typedef struct fy_batch_member {
  uint8_t *host;
  uint8_t *stretch;
  size_t offset;
  size_t bytes;
  size_t end; // The host's bytes in this member and all before it.
  bool to_image;
  fy_layout_spec spec; // With no `element_bits`, it is a plain copy from `host` to `stretch`.
} fy_batch_member;

typedef struct fy_batch {
  size_t min_listed_bytes;
  size_t count;
  size_t done_bytes;
  bool has_conversion;
  // The caller may set this to the size of a transfer that the batch is only one piece of.
  size_t whole_bytes;
  fy_batch_member members[FY_BATCH_MEMBERS];
} fy_batch;

// `most_bytes` is a rough bound on the bytes that will be added.
static inline void fy_batch_begin(fy_batch *batch, size_t most_bytes) {
  batch->min_listed_bytes = most_bytes < FY_MIN_BATCH_BYTES ? SIZE_MAX : FY_MIN_LISTED_BYTES;
  batch->count = 0;
  batch->done_bytes = 0;
  batch->has_conversion = false;
  batch->whole_bytes = 0;
}

// For the inline functions below.
void fy_batch_list_copy(fy_batch *batch, void *destination, const void *source, size_t bytes);
void fy_batch_run(fy_batch *batch);

static inline void fy_batch_copy(fy_batch *batch, void *destination, const void *source,
                                 size_t bytes) {
  if (bytes >= batch->min_listed_bytes) {
    fy_batch_list_copy(batch, destination, source, bytes);
  } else if (bytes > 0) {
    fy_copy_cached(destination, source, bytes);
  }
}

// As fy_layout_gather and fy_layout_scatter. What `spec` points to must last until the batch is
// finished.
void fy_batch_gather(fy_batch *batch, const fy_layout_spec *spec, const void *host, size_t offset,
                     size_t bytes, void *stretch);
void fy_batch_scatter(fy_batch *batch, const fy_layout_spec *spec, void *host, size_t offset,
                      size_t bytes, const void *stretch);

// Returns once every member is done.
static inline void fy_batch_finish(fy_batch *batch) {
  if (batch->count > 0) {
    fy_batch_run(batch);
  }
}

#endif
