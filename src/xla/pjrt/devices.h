// These functions pair a plugin's devices with a manager's, and tell ferry's handlers of the pairs.
#ifndef FY_XLA_PJRT_DEVICES_H
#define FY_XLA_PJRT_DEVICES_H

#include "xla/pjrt/client.h"

// Fills the client's list and its anchor, which the caller frees even after a failure.
FERRY_CHECKED ferry_error *fy_client_pair_devices(ferry_pjrt_client *client,
                                                  ferry_manager *manager);

// The caller unbinds even after a failure. Unbinding a client that was never bound does nothing.
FERRY_CHECKED ferry_error *fy_client_bind_devices(ferry_pjrt_client *client);
void fy_client_unbind_devices(ferry_pjrt_client *client);

// Both return the device's index in the client, or the client's count if it has no such device.
size_t fy_client_lane_of_theirs(const ferry_pjrt_client *client, const PJRT_Device *device);
size_t fy_client_lane_of_ours(const ferry_pjrt_client *client, const ferry_device *device);

// Returns a clause, perhaps empty, to follow the number of devices in an error.
const char *fy_client_explain_device_count(const ferry_pjrt_client *client);

#endif
