// An infeed's item of which some leaves are on the feed's GPU already, and so need not leave it.
#ifndef FY_EXT_FEEDS_DEVICE_ITEM_H
#define FY_EXT_FEEDS_DEVICE_ITEM_H

#include "device/device.h"
#include "values/values.h"

// It starts with its first two fields and zeros, and allocates nothing until it takes a leaf.
typedef struct fy_device_item {
  fy_device_object *device;
  const ferry_shape *shape;

  ferry_region *regions; // One for each leaf. Null while no leaf has been taken.
  PyObject **owners;     // What keeps each leaf's memory, or null for one that comes from the host.
  ferry_stream *stream;  // Where the leaves of other libraries become ready. Null if there is none.
  ferry_buffer *uploaded; // The leaves that came from the host.
} fy_device_item;

typedef enum fy_leaf_place {
  FY_LEAF_FAILED,    // An exception is set.
  FY_LEAF_TAKEN,     // It is part of the item now.
  FY_LEAF_ELSEWHERE, // It is on no GPU, or its library would not say or share it.
  FY_LEAF_UNFIT,     // It is on a GPU, but cannot be copied as it is. An exception says why.
} fy_leaf_place;

// Takes `value` as the leaf `index`, if it is a Buffer or a DLPack tensor that fits it exactly.
// The item's device must be a GPU.
fy_leaf_place fy_device_item_offer(fy_device_item *item, size_t index, PyObject *value);

// Uploads `others`, which are the leaves that were not taken, and waits until every region is
// ready.
bool fy_device_item_complete(fy_device_item *item, const fy_values *others);

// A library can donate or reuse its memory after this, so the regions must have been read.
void fy_device_item_release(fy_device_item *item);

#endif
