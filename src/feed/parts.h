// The parts of an infeed that several devices read. Its one queue holds whole items, and each
// device reads some of their leaves, so a leaf that several devices need is staged only once.
#ifndef FY_FEED_PARTS_H
#define FY_FEED_PARTS_H

#include "feed/claims.h"
#include "ferry/infeed.h"
#include "manager/device.h"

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

// Makes the parts of a feed on `home`, whose shape must outlive them. Their reservations are left
// zeroed. Destroy them even after a failure.
FERRY_CHECKED ferry_error *fy_parts_create(const ferry_device *home, const ferry_shape *shape,
                                           const ferry_infeed_part *given, size_t count,
                                           fy_parts **out_parts);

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
