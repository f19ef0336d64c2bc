// This file makes a client, from a plugin's path or from the caller's handles, and destroys it.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "xla/pjrt/devices.h"
#include "xla/pjrt/handlers.h"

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

// Completes a client that has its function table and its handle.
static ferry_error *connect_client(ferry_pjrt_client *client, ferry_manager *manager) {
  FY_TRY(read_platform(client));
  if (manager == NULL) {
    FY_TRY(ferry_manager_get(client->platform, &manager));
  }
  if (ferry_manager_platform(manager) != client->platform) {
    return fy_error(FERRY_INVALID_ARGUMENT, "its platform is %s, and the manager's is %s",
                    ferry_platform_name(client->platform),
                    ferry_platform_name(ferry_manager_platform(manager)));
  }
  FY_TRY(fy_client_pair_devices(client, manager));
  FY_TRY(fy_client_register_handlers(client));
  FY_TRY(fy_scheduler_create(client->device_count, &client->scheduler));
  return fy_client_bind_devices(client);
}

static ferry_error *load(ferry_pjrt_client *client, const char *path,
                         const ferry_pjrt_client_options *options) {
  FY_TRY(fy_plugin_load(path, &client->api));
  FY_TRY(create_handle(client, options));
  return connect_client(client, options->manager);
}

static ferry_error *adopt(ferry_pjrt_client *client, const ferry_pjrt_client_options *options) {
  if (options->setting_count > 0) {
    return fy_error(
        FERRY_INVALID_ARGUMENT,
        "it exists already, so it can take no settings; give them to PJRT_Client_Create");
  }
  FY_TRY(fy_plugin_check_table(client->api));
  return connect_client(client, options->manager);
}

static void free_client(ferry_pjrt_client *client) {
  fy_scheduler_destroy(client->scheduler);
  fy_client_unbind_devices(client);
  if (client->handle != NULL && !client->is_adopted) {
    FY_PJRT_FREE(client->api, PJRT_Client_Destroy, .client = client->handle);
  }
  ferry_buffer_release(client->anchor);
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
  ferry_error *error = load(client, plugin_path, &known);
  if (error != NULL) {
    free_client(client);
    return fy_error_wrap(error, "loading the PJRT plugin \"%s\"", plugin_path);
  }
  *out_client = client;
  return NULL;
}

ferry_error *ferry_pjrt_client_adopt(const PJRT_Api *api, PJRT_Client *handle,
                                     const ferry_pjrt_client_options *options,
                                     ferry_pjrt_client **out_client) {
  FY_REQUIRE(api);
  FY_REQUIRE(handle);
  FY_REQUIRE(out_client);
  FY_TRY(fy_client_check_process());
  ferry_pjrt_client_options known;
  FY_TRY(fy_sized_read("ferry_pjrt_client_options", &known, sizeof known, options));
  ferry_pjrt_client *client = malloc(sizeof *client);
  if (client == NULL) {
    return fy_out_of_memory();
  }
  *client = (ferry_pjrt_client){.api = api, .handle = handle, .is_adopted = true};
  ferry_error *error = adopt(client, &known);
  if (error != NULL) {
    free_client(client);
    return fy_error_wrap(error, "adopting a PJRT client");
  }
  *out_client = client;
  return NULL;
}

ferry_error *ferry_pjrt_client_destroy(ferry_pjrt_client *client) {
  if (client == NULL || fy_client_is_inherited()) {
    return NULL;
  }
  if (!fy_scheduler_drain(client->scheduler)) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "%s: called from inside one of its programs or completions", __func__);
  }
  size_t references = atomic_load(&client->references);
  if (references > 0) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "%s: it has executables, results or wrapped buffers that are still held, "
                    "perhaps by executions: %zu in all",
                    __func__, references);
  }
  free_client(client);
  return NULL;
}
