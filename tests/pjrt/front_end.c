#include "pjrt/front_end.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <xla/ffi/api/c_api.h>

const PJRT_Api *api;
_Atomic int front_counted_calls;

static PJRT_Client *adopted;
static PJRT_LoadedExecutable *executables[8];
static size_t executable_count;

ferry_error *front_convert(PJRT_Error *error) {
  if (error == NULL) {
    return NULL;
  }
  PJRT_Error_Message_Args message = {.struct_size = sizeof message, .error = error};
  api->PJRT_Error_Message(&message);
  PJRT_Error_GetCode_Args code = {.struct_size = sizeof code, .error = error};
  assert_null(api->PJRT_Error_GetCode(&code));
  char *text = strndup(message.message, message.message_size);
  ferry_error *converted = ferry_error_create((ferry_code)code.code, text);
  free(text);
  api->PJRT_Error_Destroy(&(PJRT_Error_Destroy_Args){
      .struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = error});
  return converted;
}

static void load_plugin(void) {
  void *library = dlopen(getenv("FERRY_PJRT_PLUGIN"), RTLD_NOW);
  assert_non_null(library);
  void *symbol = dlsym(library, "GetPjrtApi");
  const PJRT_Api *(*get_api)(void);
  memcpy(&get_api, &symbol, sizeof get_api);
  api = get_api();
  CALL_PJRT(PJRT_Plugin_Initialize, &(PJRT_Plugin_Initialize_Args){0});
}

PJRT_Client *front_create_client(void) {
  if (api == NULL) {
    load_plugin();
  }
  PJRT_NamedValue setting = {.struct_size = sizeof setting, .value_size = 1};
  if (rig_is_gpu()) {
    setting.name = "preallocate";
    setting.type = PJRT_NamedValue_kBool;
  } else {
    setting.name = "cpu_device_count";
    setting.type = PJRT_NamedValue_kInt64;
    setting.int64_value = 2;
  }
  setting.name_size = strlen(setting.name);
  PJRT_Client_Create_Args create = {.create_options = &setting, .num_options = 1};
  CALL_PJRT(PJRT_Client_Create, &create);
  return create.client;
}

void front_destroy_client(PJRT_Client *client) {
  CALL_PJRT(PJRT_Client_Destroy, &(PJRT_Client_Destroy_Args){.client = client});
}

int front_setup(void **state) {
  rig_setup(state);
  api = ferry_pjrt_client_api(rig.client);
  return 0;
}

int front_setup_adopted(void **state) {
  (void)state;
  rig_create_manager(2);
  adopted = front_create_client();
  ferry_pjrt_client_options options = {.struct_size = sizeof options, .manager = rig.manager};
  assert_ok(ferry_pjrt_client_adopt(api, adopted, &options, &rig.client));
  rig_list_devices(2);
  return 0;
}

int front_teardown(void **state) {
  while (executable_count > 0) {
    PJRT_LoadedExecutable_Destroy_Args destroy = {.executable = executables[--executable_count]};
    CALL_PJRT(PJRT_LoadedExecutable_Destroy, &destroy);
  }
  rig_teardown(state);
  if (adopted != NULL) {
    front_destroy_client(adopted);
    adopted = NULL;
  }
  return 0;
}

PJRT_LoadedExecutable *front_compile(const char *text) {
  // executable_build_options { num_replicas: 1 num_partitions: 1 } compile_portable_executable:
  // true
  static const char options[] = {3 << 3 | 2, 4, 4 << 3, 1, 5 << 3, 1, 4 << 3, 1};
  PJRT_Program program = {sizeof program, NULL, (char *)text, strlen(text), "mlir", strlen("mlir")};
  PJRT_Client_Compile_Args compile = {.client = ferry_pjrt_client_handle(rig.client),
                                      .program = &program,
                                      .compile_options = options,
                                      .compile_options_size = sizeof options};
  CALL_PJRT(PJRT_Client_Compile, &compile);
  assert_true(executable_count < sizeof executables / sizeof executables[0]);
  return executables[executable_count++] = compile.executable;
}

ferry_error *front_await(PJRT_Event *event) {
  ferry_error *error = TRY_PJRT(PJRT_Event_Await, &(PJRT_Event_Await_Args){.event = event});
  CALL_PJRT(PJRT_Event_Destroy, &(PJRT_Event_Destroy_Args){.event = event});
  return error;
}

ferry_error *front_launch(PJRT_LoadedExecutable *executable, size_t device,
                          PJRT_Buffer *const *arguments, size_t count, PJRT_Buffer **out_results,
                          PJRT_Event **out_event) {
  PJRT_LoadedExecutable_Execute_Args execute = {
      .executable = executable,
      .options = &(PJRT_ExecuteOptions){.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE},
      .argument_lists = &arguments,
      .num_devices = 1,
      .num_args = count,
      .output_lists = &out_results,
      .device_complete_events = out_event,
      .execute_device = ferry_pjrt_client_device_handle(rig.client, device)};
  return TRY_PJRT(PJRT_LoadedExecutable_Execute, &execute);
}

ferry_error *front_run(PJRT_LoadedExecutable *executable, size_t device,
                       PJRT_Buffer *const *arguments, size_t count, PJRT_Buffer **out_results) {
  PJRT_Event *event;
  ferry_error *error = front_launch(executable, device, arguments, count, out_results, &event);
  return error ? error : front_await(event);
}

PJRT_Buffer *front_upload(PJRT_Client *client, size_t device, PJRT_Buffer_Type type,
                          const void *values, int64_t length) {
  PJRT_Client_AddressableDevices_Args list = {.client = client};
  CALL_PJRT(PJRT_Client_AddressableDevices, &list);
  PJRT_Client_BufferFromHostBuffer_Args upload = {.client = client,
                                                  .data = values,
                                                  .type = type,
                                                  .dims = &length,
                                                  .num_dims = 1,
                                                  .device = list.addressable_devices[device]};
  CALL_PJRT(PJRT_Client_BufferFromHostBuffer, &upload);
  assert_ok(front_await(upload.done_with_host_buffer));
  return upload.buffer;
}

void front_download(PJRT_Buffer *buffer, void *values, size_t bytes) {
  PJRT_Buffer_ToHostBuffer_Args download = {.src = buffer, .dst = values, .dst_size = bytes};
  CALL_PJRT(PJRT_Buffer_ToHostBuffer, &download);
  assert_ok(front_await(download.event));
}

void front_destroy(PJRT_Buffer *buffer) {
  CALL_PJRT(PJRT_Buffer_Destroy, &(PJRT_Buffer_Destroy_Args){.buffer = buffer});
}

PJRT_Buffer *front_vector(size_t device, const int32_t *values) {
  return front_upload(ferry_pjrt_client_handle(rig.client), device, PJRT_Buffer_Type_S32, values,
                      LENGTH);
}

void front_assert_vector(PJRT_Buffer *buffer, const int32_t *expected) {
  int32_t actual[LENGTH];
  front_download(buffer, actual, sizeof actual);
  front_destroy(buffer);
  assert_memory_equal(actual, expected, sizeof actual);
}

// Returns whether XLA only asked for the handler's version.
static bool answer_metadata(const XLA_FFI_CallFrame *frame) {
  if (frame->extension_start == NULL ||
      frame->extension_start->type != XLA_FFI_Extension_Metadata) {
    return false;
  }
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  metadata->api_version = frame->api->api_version;
  metadata->traits = 0;
  return true;
}

static XLA_FFI_Error *count_calls(XLA_FFI_CallFrame *frame) {
  atomic_fetch_add(&front_counted_calls, !answer_metadata(frame));
  return NULL;
}

static XLA_FFI_Error *give_up(XLA_FFI_CallFrame *frame) {
  XLA_FFI_Error_Create_Args failure = {.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE,
                                       .message = "the front end gave up",
                                       .errc = XLA_FFI_Error_Code_DATA_LOSS};
  return answer_metadata(frame) ? NULL : frame->api->XLA_FFI_Error_Create(&failure);
}

void front_register_handlers(void) {
  assert_ok(ferry_pjrt_client_register_handler(rig.client, "count_calls",
                                               (void (*)(void))count_calls, 0));
  assert_ok(ferry_pjrt_client_register_handler(rig.client, "give_up", (void (*)(void))give_up, 0));
}
