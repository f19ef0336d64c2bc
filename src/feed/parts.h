// The parts of an infeed that several devices read. Its one queue holds whole items, and each
// device reads some of their leaves, so a leaf that several devices need is staged only once.
#ifndef FY_FEED_PARTS_H
#define FY_FEED_PARTS_H

#include "feed/claims.h"
#include "ferry/infeed.h"

typedef struct fy_part {
  ferry_device *device;
  ferry_shape *shape;       // The tuple of its leaves.
  const fy_leaf **leaves;   // Where each lies in an item's payload.
  fy_reservation on_device; // For uploads ahead of the program.
} fy_part;

typedef struct fy_parts {
  fy_claims claims; // It has a reader for each part.
  size_t count;
  fy_part list[];
} fy_parts;

// Gives a new feed its parts, which last as long as it does.
FERRY_CHECKED ferry_error *fy_parts_create(fy_feed *feed, const ferry_infeed_part *parts,
                                           size_t count);

// Accepts null.
void fy_parts_destroy(fy_parts *parts);

// Null if the device has none.
static inline fy_part *fy_parts_find(fy_parts *parts, const ferry_device *device) {
  for (size_t i = 0; i < parts->count; i++) {
    if (parts->list[i].device == device) {
      return &parts->list[i];
    }
  }
  return NULL;
}

#endif
