// The devices that share one queue of an infeed, and the leaves that each of them reads.
#ifndef FY_EXT_FEEDS_PART_LIST_H
#define FY_EXT_FEEDS_PART_LIST_H

#include "feeds/feed.h"

// Zeroed memory is an empty list.
typedef struct fy_part_list {
  size_t count;
  ferry_infeed_part *parts;
  PyObject *owner; // It keeps the devices.
} fy_part_list;

// Reads None, or a tuple of pairs that each have a Device and a tuple of leaves' indices. The list
// must be freed even after a failure.
bool fy_part_list_parse(fy_part_list *list, PyObject *pairs);
void fy_part_list_free(fy_part_list *list);

// Attaches the queue's infeed on the parts' devices, other than the queue's own. Needs no GIL.
ferry_error *fy_part_list_attach(const fy_part_list *list, const fy_feed_object *feed,
                                 fy_device_queue *queue);

#endif
