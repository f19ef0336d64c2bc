// The stand-in plugin's function table, errors, clients and devices.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt/plugin/plugin.h"
#include "standin/standin.h"

plugin_controls controls;
PJRT_Device *const devices[2] = {&(PJRT_Device){0}, &(PJRT_Device){1}};

void *create_object(size_t bytes) {
  void *object = calloc(bytes + 1, 1);
  if (object == NULL) {
    abort();
  }
  atomic_fetch_add(&controls.live_objects, 1);
  return object;
}

void destroy_object(void *object) {
  atomic_fetch_sub(&controls.live_objects, object != NULL);
  free(object);
}

PJRT_Error *create_error(PJRT_Error_Code code, const char *message, size_t bytes) {
  PJRT_Error *error = create_object(sizeof *error);
  error->code = code;
  (void)snprintf(error->message, sizeof error->message, "%.*s", (int)bytes, message);
  return error;
}

PJRT_Error *refuse(PJRT_Error_Code code, const char *message) {
  return create_error(code, message, strlen(message));
}

PJRT_Error *admit(const char *function, size_t given_bytes, size_t wanted_bytes) {
  if (given_bytes < wanted_bytes) {
    return refuse(PJRT_Error_Code_INVALID_ARGUMENT, function);
  }
  bool fails = atomic_fetch_sub(&controls.calls_to_failure, 1) == 1;
  return fails ? refuse(PJRT_Error_Code_UNAVAILABLE, "an injected failure") : NULL;
}

static void destroy_error(PJRT_Error_Destroy_Args *args) {
  destroy_object(args->error);
}

static void get_message(PJRT_Error_Message_Args *args) {
  args->message = args->error->message;
  args->message_size = strlen(args->message);
}

static PJRT_Error *get_code(PJRT_Error_GetCode_Args *args) {
  args->code = args->error->code;
  return NULL;
}

static PJRT_Error *initialize(PJRT_Plugin_Initialize_Args *args) {
  static atomic_flag is_initialized;
  ENTER(PJRT_Plugin_Initialize);
  return atomic_flag_test_and_set(&is_initialized)
             ? refuse(PJRT_Error_Code_ALREADY_EXISTS, "initialized twice")
             : NULL;
}

static void note_setting(FILE *notes, const PJRT_NamedValue *value) {
  (void)fprintf(notes, "%.*s=", (int)value->name_size, value->name);
  if (value->type == PJRT_NamedValue_kString) {
    (void)fprintf(notes, "'%.*s';", (int)value->value_size, value->string_value);
  } else if (value->type == PJRT_NamedValue_kBool) {
    (void)fprintf(notes, "%s;", value->bool_value ? "true" : "false");
  } else if (value->type == PJRT_NamedValue_kFloat) {
    (void)fprintf(notes, "%.2f;", value->float_value);
  } else if (value->type == PJRT_NamedValue_kInt64List) {
    for (size_t i = 0; i < value->value_size; i++) {
      (void)fprintf(notes, "[%" PRId64 "]", value->int64_array_value[i]);
    }
    (void)fprintf(notes, ";");
  } else {
    (void)fprintf(notes, "%" PRId64 ";", value->int64_value);
  }
}

static PJRT_Error *create_client(PJRT_Client_Create_Args *args) {
  ENTER(PJRT_Client_Create);
  FILE *notes = fmemopen(controls.settings, sizeof controls.settings, "w");
  for (size_t i = 0; i < args->num_options; i++) {
    note_setting(notes, &args->create_options[i]);
  }
  (void)fclose(notes);
  args->client = create_object(0);
  return NULL;
}

static PJRT_Error *destroy_client(PJRT_Client_Destroy_Args *args) {
  destroy_object(args->client);
  return ADMIT(PJRT_Client_Destroy);
}

static const char *true_platform_name(void) {
  if (standin_open() == NULL) {
    return "cpu";
  }
  return standin_open()->personality().vendor == STANDIN_CUDA ? "cuda" : "rocm";
}

static PJRT_Error *get_platform_name(PJRT_Client_PlatformName_Args *args) {
  ENTER(PJRT_Client_PlatformName);
  args->platform_name = controls.platform_name ? controls.platform_name : true_platform_name();
  args->platform_name_size = strlen(args->platform_name);
  return NULL;
}

int xla_ordinal(const PJRT_Device *device) {
  return standin_open() ? PLUGIN_GPU_ORDINAL(device->index) : device->index;
}

int hardware_id(const PJRT_Device *device) {
  return standin_open() ? PLUGIN_GPU_HARDWARE_ID(device->index) : device->index;
}

static PJRT_Error *list_devices(PJRT_Client_AddressableDevices_Args *args) {
  ENTER(PJRT_Client_AddressableDevices);
  args->addressable_devices = devices;
  args->num_addressable_devices = 2;
  return NULL;
}

// XLA's plugins take the argument for the ordinal.
static PJRT_Error *look_up_device(PJRT_Client_LookupAddressableDevice_Args *args) {
  ENTER(PJRT_Client_LookupAddressableDevice);
  for (size_t i = 0; i < 2; i++) {
    if (xla_ordinal(devices[i]) == args->local_hardware_id) {
      args->addressable_device = devices[i];
      return NULL;
    }
  }
  return refuse(PJRT_Error_Code_INVALID_ARGUMENT, "no such device");
}

static PJRT_Error *describe_device(PJRT_Device_GetDescription_Args *args) {
  ENTER(PJRT_Device_GetDescription);
  args->device_description = (PJRT_DeviceDescription *)args->device;
  return NULL;
}

static PJRT_Error *get_id(PJRT_DeviceDescription_Id_Args *args) {
  ENTER(PJRT_DeviceDescription_Id);
  int index = ((PJRT_Device *)args->device_description)->index;
  args->id = standin_open() ? PLUGIN_GPU_ID(index) : index;
  return NULL;
}

static PJRT_Error *get_hardware_id(PJRT_Device_LocalHardwareId_Args *args) {
  ENTER(PJRT_Device_LocalHardwareId);
  args->local_hardware_id = hardware_id(args->device);
  return NULL;
}

static PJRT_Error *get_memory(PJRT_Device_DefaultMemory_Args *args) {
  ENTER(PJRT_Device_DefaultMemory);
  args->memory = (PJRT_Memory *)args->device;
  return NULL;
}

typedef struct registration {
  size_t struct_size;
  const char *target;
  size_t target_bytes;
  plugin_handler *handler;
  const char *platform;
  size_t platform_bytes;
  uint32_t traits;
} registration;

static PJRT_Error *register_handler(registration *args) {
  (void)snprintf(controls.handler_platform, sizeof controls.handler_platform, "%.*s",
                 (int)args->platform_bytes, args->platform);
  if (strncmp(args->target, "ferry_outfeed_write", args->target_bytes) == 0) {
    controls.write_handler = args->handler;
  }
  return admit("register_handler", args->struct_size, sizeof *args);
}

static struct {
  PJRT_Extension_Base base;
  void (*unused[2])(void);
  PJRT_Error *(*register_handler)(registration *args);
} ffi = {{sizeof ffi, PJRT_Extension_Type_FFI, NULL}, {NULL, NULL}, register_handler};

static PJRT_Extension_Base layouts = {sizeof layouts, PJRT_Extension_Type_Layouts, &ffi.base};

static PJRT_Api api = {
    .struct_size = PJRT_Api_STRUCT_SIZE,
    .extension_start = &layouts,
    .pjrt_api_version = {PJRT_Api_Version_STRUCT_SIZE, NULL, PJRT_API_MAJOR, PJRT_API_MINOR},
    .PJRT_Error_Destroy = destroy_error,
    .PJRT_Error_Message = get_message,
    .PJRT_Error_GetCode = get_code,
    .PJRT_Plugin_Initialize = initialize,
    .PJRT_Client_Create = create_client,
    .PJRT_Client_Destroy = destroy_client,
    .PJRT_Client_PlatformName = get_platform_name,
    .PJRT_Client_AddressableDevices = list_devices,
    .PJRT_Client_LookupAddressableDevice = look_up_device,
    .PJRT_Device_GetDescription = describe_device,
    .PJRT_DeviceDescription_Id = get_id,
    .PJRT_Device_LocalHardwareId = get_hardware_id,
    .PJRT_Device_DefaultMemory = get_memory,
};

__attribute__((constructor)) static void complete_table(void) {
  list_program_functions(&api);
  list_execution_functions(&api);
  list_buffer_queries(&api);
  controls.api = &api;
}

plugin_controls *plugin_get_controls(void) {
  return &controls;
}

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void);
const PJRT_Api *GetPjrtApi(void) {
  return controls.api;
}
