#include "xla/pjrt/plugin.h"

#include <dlfcn.h>
#include <search.h>
#include <string.h>

#include "base/mutex.h"
#include "base/numbers.h"

// This minor version was the last to rearrange the function table.
#define OLDEST_MINOR 57

// This lists the functions that every client needs. It must not grow, or a plugin that works with
// one release would be refused by the next.
#define FOR_EACH_FUNCTION(X)                                                                       \
  X(PJRT_Error_Destroy)                                                                            \
  X(PJRT_Error_Message)                                                                            \
  X(PJRT_Error_GetCode)                                                                            \
  X(PJRT_Plugin_Initialize)                                                                        \
  X(PJRT_Event_Destroy)                                                                            \
  X(PJRT_Event_Await)                                                                              \
  X(PJRT_Client_Create)                                                                            \
  X(PJRT_Client_Destroy)                                                                           \
  X(PJRT_Client_PlatformName)                                                                      \
  X(PJRT_Client_AddressableDevices)                                                                \
  X(PJRT_Client_LookupAddressableDevice)                                                           \
  X(PJRT_Client_Compile)                                                                           \
  X(PJRT_Client_CreateViewOfDeviceBuffer)                                                          \
  X(PJRT_DeviceDescription_Id)                                                                     \
  X(PJRT_Device_GetDescription)                                                                    \
  X(PJRT_Device_LocalHardwareId)                                                                   \
  X(PJRT_Device_DefaultMemory)                                                                     \
  X(PJRT_Executable_Destroy)                                                                       \
  X(PJRT_Executable_NumOutputs)                                                                    \
  X(PJRT_Executable_OptimizedProgram)                                                              \
  X(PJRT_Executable_Serialize)                                                                     \
  X(PJRT_Executable_DeserializeAndLoad)                                                            \
  X(PJRT_Executable_Fingerprint)                                                                   \
  X(PJRT_LoadedExecutable_Destroy)                                                                 \
  X(PJRT_LoadedExecutable_GetExecutable)                                                           \
  X(PJRT_LoadedExecutable_AddressableDevices)                                                      \
  X(PJRT_LoadedExecutable_Execute)                                                                 \
  X(PJRT_Buffer_Destroy)                                                                           \
  X(PJRT_Buffer_IncreaseExternalReferenceCount)                                                    \
  X(PJRT_Buffer_DecreaseExternalReferenceCount)                                                    \
  X(PJRT_Buffer_OpaqueDeviceMemoryDataPointer)                                                     \
  X(PJRT_CopyToDeviceStream_Destroy)                                                               \
  X(PJRT_CopyToDeviceStream_AddChunk)                                                              \
  X(PJRT_CopyToDeviceStream_TotalBytes)

// Only a client that wraps a buffer needs these.
#define FOR_EACH_BUFFER_QUERY(X)                                                                   \
  X(PJRT_Event_OnReady)                                                                            \
  X(PJRT_Memory_Kind)                                                                              \
  X(PJRT_Buffer_ElementType)                                                                       \
  X(PJRT_Buffer_Dimensions)                                                                        \
  X(PJRT_Buffer_DynamicDimensionIndices)                                                           \
  X(PJRT_Buffer_GetMemoryLayout)                                                                   \
  X(PJRT_Buffer_OnDeviceSizeInBytes)                                                               \
  X(PJRT_Buffer_Device)                                                                            \
  X(PJRT_Buffer_Memory)                                                                            \
  X(PJRT_Buffer_IsDeleted)                                                                         \
  X(PJRT_Buffer_ReadyEvent)

typedef struct table_entry {
  const char *name;
  size_t offset;
} table_entry;

#define DESCRIBE(function) {#function, offsetof(PJRT_Api, function)},
static const table_entry required[] = {FOR_EACH_FUNCTION(DESCRIBE)};
static const table_entry buffer_queries[] = {FOR_EACH_BUFFER_QUERY(DESCRIBE)};

static fy_mutex mutex;
static void *initialized_plugins;

ferry_error *fy_plugin_error(const PJRT_Api *api, PJRT_Error *error) {
  if (error == NULL) {
    return NULL;
  }
  PJRT_Error_Message_Args message = {.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE,
                                     .error = error};
  api->PJRT_Error_Message(&message);
  PJRT_Error_GetCode_Args code = {.error = error, .code = PJRT_Error_Code_UNKNOWN};
  code.struct_size = PJRT_Error_GetCode_Args_STRUCT_SIZE;
  PJRT_Error *failures[] = {api->PJRT_Error_GetCode(&code), error};
  ferry_error *converted =
      fy_error((ferry_code)code.code, "%.*s", (int)message.message_size, message.message);
  for (int i = 0; i < 2; i++) {
    api->PJRT_Error_Destroy(&(PJRT_Error_Destroy_Args){
        .struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = failures[i]});
  }
  return converted;
}

ferry_error *fy_plugin_forgive_unimplemented(ferry_error *error) {
  if (ferry_error_code(error) != FERRY_UNIMPLEMENTED) {
    return error;
  }
  ferry_error_destroy(error);
  return NULL;
}

ferry_error *fy_plugin_await(const PJRT_Api *api, PJRT_Event *event) {
  if (event == NULL) {
    return NULL;
  }
  ferry_error *error = FY_PJRT_DO(api, PJRT_Event_Await, .event = event);
  FY_PJRT_FREE(api, PJRT_Event_Destroy, .event = event);
  return error;
}

static ferry_error *check_functions(const PJRT_Api *api, const table_entry *functions,
                                    size_t count) {
  for (size_t i = 0; i < count; i++) {
    void (*function)(void) = NULL;
    if (functions[i].offset + sizeof function <= api->struct_size) {
      memcpy(&function, (const char *)api + functions[i].offset, sizeof function);
    }
    if (function == NULL) {
      return fy_error(FERRY_FAILED_PRECONDITION, "its function table of %zu bytes lacks %s",
                      api->struct_size, functions[i].name);
    }
  }
  return NULL;
}

ferry_error *fy_plugin_check_table(const PJRT_Api *api) {
  if (api == NULL || api->struct_size < PJRT_STRUCT_SIZE(PJRT_Api, pjrt_api_version)) {
    return fy_error(FERRY_FAILED_PRECONDITION, "it has no function table");
  }
  const PJRT_Api_Version *version = &api->pjrt_api_version;
  if (version->major_version != PJRT_API_MAJOR || version->minor_version < OLDEST_MINOR) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "its PJRT version is %d.%d, and ferry needs %d.%d or a later minor version",
                    version->major_version, version->minor_version, PJRT_API_MAJOR, OLDEST_MINOR);
  }
  return check_functions(api, required, FY_COUNT_OF(required));
}

ferry_error *fy_plugin_check_buffer_queries(const PJRT_Api *api) {
  return check_functions(api, buffer_queries, FY_COUNT_OF(buffer_queries));
}

static int compare_addresses(const void *a, const void *b) {
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static ferry_error *initialize_once(const PJRT_Api *api) {
  if (tfind(api, &initialized_plugins, compare_addresses) != NULL) {
    return NULL;
  }
  FY_TRY(FY_PJRT_DO(api, PJRT_Plugin_Initialize, .extension_start = NULL));
  return tsearch(api, &initialized_plugins, compare_addresses) ? NULL : fy_out_of_memory();
}

ferry_error *fy_plugin_load(const char *path, const PJRT_Api **out_api) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) {
    return fy_error(FERRY_NOT_FOUND, "%s", dlerror());
  }
  void *symbol = dlsym(library, "GetPjrtApi");
  if (symbol == NULL) {
    dlclose(library);
    return fy_error(FERRY_INVALID_ARGUMENT, "it is not a PJRT plugin: it has no GetPjrtApi");
  }
  // From here on the library stays open, since a plugin's threads may outlive its clients.
  const PJRT_Api *(*get_api)(void);
  memcpy(&get_api, &symbol, sizeof get_api);
  const PJRT_Api *api = get_api();
  FY_TRY(fy_plugin_check_table(api));
  fy_lock(&mutex);
  ferry_error *error = initialize_once(api);
  fy_unlock(&mutex);
  *out_api = api;
  return error;
}
