// A manager's pinned memory: a pool for each NUMA node that has an open device, under one limit.
#ifndef FY_MANAGER_NODES_H
#define FY_MANAGER_NODES_H

#include "manager/device.h"

// Makes `manager->pinned`, which will belong to the node of the first device that is opened.
FERRY_CHECKED ferry_error *fy_nodes_create(ferry_manager *manager,
                                           const ferry_manager_options *options);

// The devices' contexts must still be open.
void fy_nodes_destroy(ferry_manager *manager);

// The pool of a node, which is made on first use. Devices whose node is unknown share that of -1.
FERRY_CHECKED ferry_error *fy_nodes_pool(ferry_manager *manager, int32_t numa_node,
                                         fy_pool **out_pool);

// Reserves on the first node, and on each other for which the limit leaves enough.
FERRY_CHECKED ferry_error *fy_nodes_reserve(ferry_manager *manager, size_t bytes);

#endif
