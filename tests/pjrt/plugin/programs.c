// The stand-in plugin's executables, which are their own text.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ferry/shape.h"
#include "pjrt/plugin/plugin.h"
#include "xla/pjrt/proto.h"

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  ENTER(PJRT_Client_Compile);
  PJRT_Executable program = {0};
  (void)snprintf(program.text, sizeof program.text, "%.*s", (int)args->program->code_size,
                 args->program->code);
  const char *tensor = strstr(program.text, "tensor<");
  program.is_empty = tensor == NULL;
  program.length = program.is_empty ? 0 : strtoul(tensor + strlen("tensor<"), NULL, 10);
  fy_proto options = {(const uint8_t *)args->compile_options, args->compile_options_size};
  bool is_portable = fy_proto_integer(options, 4) != 0;
  program.replicas = is_portable ? 0 : (size_t)fy_proto_integer(fy_proto_find(options, 3), 4);
  args->executable = memcpy(create_object(sizeof program), &program, sizeof program);
  return NULL;
}

static PJRT_Error *destroy_loaded(PJRT_LoadedExecutable_Destroy_Args *args) {
  destroy_object(args->executable);
  return ADMIT(PJRT_LoadedExecutable_Destroy);
}

static PJRT_Error *list_devices(PJRT_LoadedExecutable_AddressableDevices_Args *args) {
  ENTER(PJRT_LoadedExecutable_AddressableDevices);
  args->addressable_devices = devices;
  args->num_addressable_devices = args->executable->program.replicas;
  return NULL;
}

static void *duplicate(const void *program) {
  return memcpy(create_object(sizeof(PJRT_Executable)), program, sizeof(PJRT_Executable));
}

static PJRT_Error *get_program(PJRT_LoadedExecutable_GetExecutable_Args *args) {
  ENTER(PJRT_LoadedExecutable_GetExecutable);
  args->executable = duplicate(&args->loaded_executable->program);
  return NULL;
}

static PJRT_Error *destroy_program(PJRT_Executable_Destroy_Args *args) {
  destroy_object(args->executable);
  return ADMIT(PJRT_Executable_Destroy);
}

static PJRT_Error *count_outputs(PJRT_Executable_NumOutputs_Args *args) {
  ENTER(PJRT_Executable_NumOutputs);
  args->num_outputs = args->executable->is_empty ? 0 : 1;
  return NULL;
}

static PJRT_Error *count_partitions(PJRT_Executable_NumPartitions_Args *args) {
  ENTER(PJRT_Executable_NumPartitions);
  if (controls.has_stubs) {
    return refuse(PJRT_Error_Code_UNIMPLEMENTED, "a stub");
  }
  args->num_partitions = 1;
  return NULL;
}

static fy_proto span(const uint8_t *start, const uint8_t *end) {
  return (fy_proto){start, (size_t)(end - start)};
}

// An HloModuleProto with nothing but its parameter's and result's shapes.
static PJRT_Error *describe(PJRT_Executable_OptimizedProgram_Args *args) {
  ENTER(PJRT_Executable_OptimizedProgram);
  uint8_t room[3][64];
  uint8_t *end = fy_proto_put_integer(room[0], 2, FERRY_TYPE_S32);
  fy_proto vector = span(room[0], fy_proto_put_integer(end, 3, args->executable->length));
  fy_proto result = vector;
  if (args->executable->is_empty) {
    result = span(room[0], fy_proto_put_integer(room[0], 2, FERRY_TYPE_TUPLE));
  }
  end = args->executable->is_empty ? room[1] : fy_proto_put_message(room[1], 1, vector);
  fy_proto shapes = span(room[1], fy_proto_put_message(end, 2, result));
  fy_proto module = span(room[2], fy_proto_put_message(room[2], 4, shapes));
  args->program->format = "hlo";
  args->program->format_size = strlen("hlo");
  args->program->code_size = module.bytes;
  if (args->program->code != NULL) {
    memcpy(args->program->code, module.data, module.bytes);
  }
  return NULL;
}

static PJRT_Error *fingerprint(PJRT_Executable_Fingerprint_Args *args) {
  ENTER(PJRT_Executable_Fingerprint);
  args->executable_fingerprint = args->executable->text;
  args->executable_fingerprint_size = strlen(args->executable->text);
  return NULL;
}

static void destroy_serialized(PJRT_SerializedExecutable *serialized) {
  destroy_object(serialized);
}

static PJRT_Error *serialize(PJRT_Executable_Serialize_Args *args) {
  ENTER(PJRT_Executable_Serialize);
  args->serialized_executable = duplicate(args->executable);
  args->serialized_executable_deleter = destroy_serialized;
  args->serialized_bytes = (const char *)args->serialized_executable;
  args->serialized_bytes_size = sizeof *args->executable;
  return NULL;
}

static PJRT_Error *deserialize(PJRT_Executable_DeserializeAndLoad_Args *args) {
  ENTER(PJRT_Executable_DeserializeAndLoad);
  if (args->serialized_executable_size != sizeof(PJRT_Executable)) {
    return refuse(PJRT_Error_Code_INVALID_ARGUMENT, "another plugin saved this");
  }
  args->loaded_executable = duplicate(args->serialized_executable);
  return NULL;
}

void list_program_functions(PJRT_Api *api) {
  api->PJRT_Client_Compile = compile;
  api->PJRT_LoadedExecutable_Destroy = destroy_loaded;
  api->PJRT_LoadedExecutable_AddressableDevices = list_devices;
  api->PJRT_LoadedExecutable_GetExecutable = get_program;
  api->PJRT_Executable_Destroy = destroy_program;
  api->PJRT_Executable_NumPartitions = count_partitions;
  api->PJRT_Executable_NumOutputs = count_outputs;
  api->PJRT_Executable_OptimizedProgram = describe;
  api->PJRT_Executable_Fingerprint = fingerprint;
  api->PJRT_Executable_Serialize = serialize;
  api->PJRT_Executable_DeserializeAndLoad = deserialize;
}
