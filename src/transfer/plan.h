// A transfer as a list of segments, each a range of device memory and its host side. Elements,
// stored sizes and index tables all become segments, so the code that moves them knows no shapes.
#ifndef FY_TRANSFER_PLAN_H
#define FY_TRANSFER_PLAN_H

#include "transfer/tree.h"

// A copy may run through a gap below this size to take in the next segment.
#define FY_MAX_JOIN_GAP 256

typedef enum fy_segment_kind {
  FY_SEGMENT_BYTES,     // The same bytes on both sides, by way of staging.
  FY_SEGMENT_PINNED,    // The same, but the driver copies them directly.
  FY_SEGMENT_CONVERTED, // By way of staging and `spec`.
  FY_SEGMENT_ZEROS,     // No host side.
} fy_segment_kind;

typedef struct fy_segment {
  fy_segment_kind kind;
  bool joins_previous; // One copy may cover both, and what lies between.
  char *device;
  char *host;
  size_t bytes; // Never zero.
  fy_layout_spec spec;
} fy_segment;

static inline bool fy_segment_is_staged(const fy_segment *segment) {
  return segment->kind == FY_SEGMENT_BYTES || segment->kind == FY_SEGMENT_CONVERTED;
}

// A plan is one allocation, released with free(). It keeps copies of the views' dims and strides,
// and borrows the tree's shape.
typedef struct fy_plan {
  fy_segment *segments;
  size_t count;
  size_t direct_bytes; // In pinned segments.
  size_t host_bytes;   // The staged segments' size on the host, where nothing is packed.
  fy_copy *copies;     // Scratch, with space for one copy per segment.
  int64_t *numbers;    // The next free place for dims and strides.
  char *sizes;         // The host side of the stored sizes, with a place for every dimension.
  char *entries;       // The host side of the tables.
} fy_plan;

// An empty plan with space for any one transfer of `tree`. Null when memory runs out.
fy_plan *fy_plan_create(const fy_tree *tree);

// Empties the plan for another transfer of the same tree.
void fy_plan_clear(fy_plan *plan);

// Adds the elements and stored sizes of checked views. If their memory `is_lent` until the copies
// end, pinned leaves skip staging.
void fy_plan_add_upload(fy_plan *plan, const fy_tree *tree, const ferry_view *views, bool is_lent);

// Adds the live elements, given checked views and sizes. `live` may be null if no leaf is dynamic.
void fy_plan_add_download(fy_plan *plan, const fy_tree *tree, const ferry_view *views,
                          const int64_t *live);

// Adds only the stored sizes: a write of the checked `live` sizes, or a read if `live` is null.
void fy_plan_add_sizes(fy_plan *plan, const fy_tree *tree, const int64_t *live);

// After such a read, checks the sizes and gives those of every leaf.
FERRY_CHECKED ferry_error *fy_plan_decode_sizes(const fy_plan *plan, const fy_tree *tree,
                                                int64_t *out_live);

void fy_plan_add_tables(fy_plan *plan, const fy_tree *tree);

// Both add to a batch the conversion of bytes [offset, offset + bytes) of a segment, to or from its
// device form at `image`.
void fy_segment_encode(fy_batch *batch, const fy_segment *segment, size_t offset, size_t bytes,
                       void *image);
void fy_segment_decode(fy_batch *batch, const fy_segment *segment, size_t offset, size_t bytes,
                       const void *image);

#endif
