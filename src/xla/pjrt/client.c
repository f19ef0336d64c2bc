#include "xla/pjrt/client.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "ferry/xla.h"

// Handlers are not told which client runs them, so a platform's clients share one set of bindings.
static ferry_pjrt_client *bound_clients;
static fy_mutex bound_mutex;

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

static ferry_error *convert_setting(const ferry_pjrt_setting *setting, PJRT_NamedValue *value) {
  if (setting->name == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "a setting has no name");
  }
  if (setting->text != NULL && setting->integers != NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the setting \"%s\" has both text and integers",
                    setting->name);
  }
  if (setting->integers == NULL && setting->integer_count > 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the integers of the setting \"%s\" are null",
                    setting->name);
  }
  *value = (PJRT_NamedValue){.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                             .name = setting->name,
                             .name_size = strlen(setting->name),
                             .value_size = setting->text ? strlen(setting->text) : 1};
  double number = setting->number;
  bool is_integer = setting->type == FERRY_TYPE_S64 || setting->type == FERRY_TYPE_INVALID;
  if (setting->text != NULL) {
    value->type = PJRT_NamedValue_kString;
    value->string_value = setting->text;
  } else if (setting->integers != NULL) {
    value->type = PJRT_NamedValue_kInt64List;
    value->int64_array_value = setting->integers;
    value->value_size = setting->integer_count;
  } else if (setting->type == FERRY_TYPE_PRED) {
    value->type = PJRT_NamedValue_kBool;
    value->bool_value = number != 0;
  } else if (setting->type == FERRY_TYPE_F32) {
    value->type = PJRT_NamedValue_kFloat;
    value->float_value = (float)number;
  } else if (is_integer && number > -0x1p63 && number < 0x1p63 &&
             number == (double)(int64_t)number) {
    value->type = PJRT_NamedValue_kInt64;
    value->int64_value = (int64_t)number;
  } else {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the setting \"%s\" is not a pred, an f32 or a whole s64", setting->name);
  }
  return NULL;
}

static ferry_error *create_handle(ferry_pjrt_client *client,
                                  const ferry_pjrt_client_options *options) {
  if (options->settings == NULL && options->setting_count > 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the settings are null");
  }
  PJRT_NamedValue *values = calloc(fy_max(options->setting_count, 1), sizeof *values);
  if (values == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = NULL;
  for (size_t i = 0; error == NULL && i < options->setting_count; i++) {
    error = convert_setting(&options->settings[i], &values[i]);
  }
  PJRT_Client_Create_Args create = {.create_options = values,
                                    .num_options = options->setting_count};
  if (error == NULL) {
    error = FY_PJRT_CALL(client->api, PJRT_Client_Create, &create);
  }
  free(values);
  client->handle = error ? NULL : create.client;
  return error;
}

static ferry_error *read_platform(ferry_pjrt_client *client) {
  static const char *const names[] = {[FERRY_PLATFORM_HOST] = "cpu",
                                      [FERRY_PLATFORM_CUDA] = "cuda",
                                      [FERRY_PLATFORM_ROCM] = "rocm"};
  PJRT_Client_PlatformName_Args name = {.client = client->handle};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Client_PlatformName, &name));
  for (ferry_platform known = FERRY_PLATFORM_HOST; known <= FERRY_PLATFORM_ROCM; known++) {
    if (name.platform_name_size == strlen(names[known]) &&
        memcmp(name.platform_name, names[known], name.platform_name_size) == 0) {
      client->platform = known;
      return NULL;
    }
  }
  return fy_error(FERRY_UNIMPLEMENTED, "its platform is \"%.*s\", not cpu, cuda or rocm",
                  (int)name.platform_name_size, name.platform_name);
}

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

static ferry_error *pair_devices(ferry_pjrt_client *client, ferry_manager *manager) {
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
  for (size_t i = 0; i < count; i++) {
    FY_TRY(pair_device(client, manager, i, list.addressable_devices[i]));
  }
  return NULL;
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

static ferry_error *open_client(ferry_pjrt_client *client, const char *path,
                                const ferry_pjrt_client_options *options) {
  FY_TRY(fy_plugin_load(path, &client->api));
  FY_TRY(create_handle(client, options));
  FY_TRY(read_platform(client));
  ferry_manager *manager = options->manager;
  if (manager == NULL) {
    FY_TRY(ferry_manager_get(client->platform, &manager));
  }
  if (ferry_manager_platform(manager) != client->platform) {
    return fy_error(FERRY_INVALID_ARGUMENT, "its platform is %s, and the manager's is %s",
                    ferry_platform_name(client->platform),
                    ferry_platform_name(ferry_manager_platform(manager)));
  }
  FY_TRY(pair_devices(client, manager));
  FY_TRY(fy_plugin_register_handlers(client->api, client->platform));
  FY_TRY(fy_scheduler_create(client->device_count, &client->scheduler));
  fy_lock(&bound_mutex);
  ferry_error *error = bind_locked(client);
  fy_unlock(&bound_mutex);
  return error;
}

static void free_client(ferry_pjrt_client *client) {
  fy_scheduler_destroy(client->scheduler);
  fy_lock(&bound_mutex);
  unbind_locked(client);
  fy_unlock(&bound_mutex);
  if (client->handle != NULL) {
    FY_PJRT_FREE(client->api, PJRT_Client_Destroy, .client = client->handle);
  }
  free(client->devices);
  free(client);
}

ferry_error *ferry_pjrt_client_create(const char *plugin_path,
                                      const ferry_pjrt_client_options *options,
                                      ferry_pjrt_client **out_client) {
  FY_REQUIRE(plugin_path);
  FY_REQUIRE(out_client);
  FY_TRY(fy_client_check_process());
  ferry_pjrt_client_options known;
  FY_TRY(fy_sized_read("ferry_pjrt_client_options", &known, sizeof known, options));
  ferry_pjrt_client *client = calloc(1, sizeof *client);
  if (client == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = open_client(client, plugin_path, &known);
  if (error != NULL) {
    free_client(client);
    return fy_error_wrap(error, "loading the PJRT plugin \"%s\"", plugin_path);
  }
  *out_client = client;
  return NULL;
}

ferry_error *ferry_pjrt_client_destroy(ferry_pjrt_client *client) {
  if (client == NULL || fy_client_is_inherited()) {
    return NULL;
  }
  if (!fy_scheduler_drain(client->scheduler)) {
    return fy_error(FERRY_FAILED_PRECONDITION, "%s: called from inside one of its programs",
                    __func__);
  }
  size_t references = atomic_load(&client->references);
  if (references > 0) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "%s: %zu of its executables and results are still held, perhaps by executions",
                    __func__, references);
  }
  free_client(client);
  return NULL;
}

ferry_device *ferry_pjrt_client_device(const ferry_pjrt_client *client, size_t index) {
  return index < client->device_count ? client->devices[index].ours : NULL;
}
