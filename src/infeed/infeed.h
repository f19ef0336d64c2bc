// The insides of an infeed and its items.
#ifndef FY_INFEED_INFEED_H
#define FY_INFEED_INFEED_H

#include "ferry/infeed.h"
#include "transfer/ending.h"
#include "transfer/feed.h"
#include "transfer/route.h"

struct ferry_infeed {
  fy_feed base;
  bool is_padded;
  // Items that a program has read and whose copy has not run yet. They still take up room.
  atomic_size_t reads_in_flight;
  fy_signal read_finished;
};

typedef enum fy_infeed_form {
  FY_INFEED_STORED,   // The host platform: the value is in the item's payload.
  FY_INFEED_LENT,     // The host platform: the value is still in the lender's memory.
  FY_INFEED_UPLOADED, // A GPU: the value is in a payload on the device, or on its way there.
} fy_infeed_form;

// A stored item ends after `reader`, and its live sizes are in its payload.
typedef struct fy_infeed_item {
  fy_item base;
  fy_infeed_form form;
  ferry_infeed *reader; // Retained while a read's copy is in flight.

  fy_ending lent; // Whom to tell when the lender's memory is no longer needed.
  const ferry_view *lent_views;

  atomic_uint holders; // The queue or a reader, and the upload.
  ferry_block *on_device;
  fy_fence *uploaded;
  int64_t live[]; // Or the storage of `lent_views`.
} fy_infeed_item;

#define FY_STORED_HEADER_BYTES offsetof(fy_infeed_item, lent)

// What an item of that shape takes, in the form that the device keeps values in.
fy_footprint fy_infeed_footprint(const ferry_device *device, const ferry_shape *shape);

// Drops one holder. A lender that has not been told yet gets `outcome`.
void fy_infeed_item_release(fy_infeed_item *item, const ferry_error *outcome);

#endif
