#include "xla/pjrt/client.h"

// libferry refuses to give a device in a forked child. Once this has succeeded, only a fork can
// make it fail.
ferry_error *fy_client_check_process(void) {
  ferry_manager *manager;
  ferry_device *device;
  FY_TRY(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  return ferry_manager_device(manager, 0, &device);
}

bool fy_client_is_inherited(void) {
  ferry_error *error = fy_client_check_process();
  bool has_failed = error != NULL;
  ferry_error_destroy(error);
  return has_failed;
}

ferry_device *ferry_pjrt_client_device(const ferry_pjrt_client *client, size_t index) {
  return index < client->device_count ? client->devices[index].ours : NULL;
}

const PJRT_Api *ferry_pjrt_client_api(const ferry_pjrt_client *client) {
  return client->api;
}

PJRT_Client *ferry_pjrt_client_handle(const ferry_pjrt_client *client) {
  return client->handle;
}

PJRT_Device *ferry_pjrt_client_device_handle(const ferry_pjrt_client *client, size_t index) {
  return index < client->device_count ? client->devices[index].theirs : NULL;
}
