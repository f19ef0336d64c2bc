#include "xla/pjrt/devices.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "ferry/xla.h"

// Handlers are not told which client runs them, so a platform's clients share one set of bindings.
static ferry_pjrt_client *bound_clients;
static fy_mutex bound_mutex;

// Finds the ordinal that XLA gives to a GPU's handlers, which is its "local device ID". No PJRT
// call reports that ID, but LookupAddressableDevice takes it, despite the name of its argument.
static ferry_error *find_gpu_ordinal(const ferry_pjrt_client *client, int32_t limit,
                                     fy_paired_device *pair) {
  ferry_error *error = NULL;
  for (pair->xla_ordinal = 0; pair->xla_ordinal < limit; pair->xla_ordinal++) {
    ferry_error_destroy(error);
    PJRT_Client_LookupAddressableDevice_Args found = {.client = client->handle,
                                                      .local_hardware_id = pair->xla_ordinal};
    error = FY_PJRT_CALL(client->api, PJRT_Client_LookupAddressableDevice, &found);
    if (error == NULL && found.addressable_device == pair->theirs) {
      return NULL;
    }
  }
  ferry_error_destroy(error);
  return fy_error(FERRY_FAILED_PRECONDITION, "its device %d has no ordinal below the driver's %d",
                  pair->id, limit);
}

static ferry_error *pair_device(ferry_pjrt_client *client, ferry_manager *manager, size_t index,
                                PJRT_Device *device) {
  PJRT_Device_GetDescription_Args description = {.device = device};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Device_GetDescription, &description));
  PJRT_DeviceDescription_Id_Args id = {.device_description = description.device_description};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_DeviceDescription_Id, &id));
  PJRT_Device_LocalHardwareId_Args hardware = {.device = device};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Device_LocalHardwareId, &hardware));
  PJRT_Device_DefaultMemory_Args memory = {.device = device};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Device_DefaultMemory, &memory));

  fy_paired_device *pair = &client->devices[index];
  *pair = (fy_paired_device){
      .theirs = device, .memory = memory.memory, .xla_ordinal = id.id, .id = id.id};
  if (client->platform == FERRY_PLATFORM_HOST) {
    return ferry_manager_device(manager, (int32_t)index, &pair->ours);
  }
  FY_TRY(find_gpu_ordinal(client, ferry_manager_device_count(manager), pair));
  return ferry_manager_device(manager, hardware.local_hardware_id, &pair->ours);
}

static ferry_error *hold_manager(ferry_pjrt_client *client) {
  ferry_shape *nothing;
  FY_TRY(ferry_shape_create_tuple(NULL, 0, &nothing));
  ferry_error *error =
      ferry_buffer_wrap(client->devices[0].ours, nothing, NULL, 0, NULL, &client->anchor);
  ferry_shape_release(nothing);
  return error;
}

ferry_error *fy_client_pair_devices(ferry_pjrt_client *client, ferry_manager *manager) {
  PJRT_Client_AddressableDevices_Args list = {.client = client->handle};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Client_AddressableDevices, &list));
  size_t count = fy_min(list.num_addressable_devices, (size_t)ferry_manager_device_count(manager));
  if (count == 0) {
    return fy_error(FERRY_UNAVAILABLE, "it has no device");
  }
  client->devices = calloc(count, sizeof *client->devices);
  if (client->devices == NULL) {
    return fy_out_of_memory();
  }
  client->device_count = count;
  client->has_unpaired_devices = count < list.num_addressable_devices;
  for (size_t i = 0; i < count; i++) {
    FY_TRY(pair_device(client, manager, i, list.addressable_devices[i]));
  }
  return hold_manager(client);
}

// Returns the device that some client has bound to that ordinal, or null. The caller holds the
// mutex.
static const ferry_device *bound_device(ferry_platform platform, int32_t xla_ordinal) {
  for (const ferry_pjrt_client *other = bound_clients; other != NULL; other = other->next_bound) {
    for (size_t i = 0; other->platform == platform && i < other->device_count; i++) {
      if (other->devices[i].xla_ordinal == xla_ordinal) {
        return other->devices[i].ours;
      }
    }
  }
  return NULL;
}

static ferry_error *bind_locked(ferry_pjrt_client *client) {
  for (size_t i = 0; i < client->device_count; i++) {
    const ferry_device *rival = bound_device(client->platform, client->devices[i].xla_ordinal);
    if (rival != NULL && rival != client->devices[i].ours) {
      return fy_error(FERRY_FAILED_PRECONDITION,
                      "another %s client has XLA's ordinal %d, for another manager or device",
                      ferry_platform_name(client->platform), client->devices[i].xla_ordinal);
    }
  }
  client->next_bound = bound_clients;
  bound_clients = client;
  for (size_t i = 0; i < client->device_count; i++) {
    const fy_paired_device *pair = &client->devices[i];
    FY_TRY(ferry_xla_bind_device(client->platform, pair->xla_ordinal, pair->ours, pair->id));
  }
  return NULL;
}

static void unbind_locked(ferry_pjrt_client *client) {
  ferry_pjrt_client **link = &bound_clients;
  while (*link != NULL && *link != client) {
    link = &(*link)->next_bound;
  }
  if (*link == NULL) {
    return;
  }
  *link = client->next_bound;
  for (size_t i = 0; i < client->device_count; i++) {
    int32_t xla_ordinal = client->devices[i].xla_ordinal;
    if (bound_device(client->platform, xla_ordinal) == NULL) {
      ferry_error_destroy(ferry_xla_bind_device(client->platform, xla_ordinal, NULL, 0));
    }
  }
}

ferry_error *fy_client_bind_devices(ferry_pjrt_client *client) {
  fy_lock(&bound_mutex);
  ferry_error *error = bind_locked(client);
  fy_unlock(&bound_mutex);
  return error;
}

void fy_client_unbind_devices(ferry_pjrt_client *client) {
  fy_lock(&bound_mutex);
  unbind_locked(client);
  fy_unlock(&bound_mutex);
}

size_t fy_client_lane_of_theirs(const ferry_pjrt_client *client, const PJRT_Device *device) {
  size_t lane = 0;
  while (lane < client->device_count && client->devices[lane].theirs != device) {
    lane++;
  }
  return lane;
}

size_t fy_client_lane_of_ours(const ferry_pjrt_client *client, const ferry_device *device) {
  size_t lane = 0;
  while (lane < client->device_count && client->devices[lane].ours != device) {
    lane++;
  }
  return lane;
}

const char *fy_client_explain_device_count(const ferry_pjrt_client *client) {
  if (client->platform != FERRY_PLATFORM_HOST) {
    return "";
  }
  return client->has_unpaired_devices
             ? ", though the plugin has more: give the client a manager with a larger "
               "host_device_count"
             : ": for more, raise the plugin's setting cpu_device_count and the manager's "
               "host_device_count";
}
