#include "xla/pjrt/executable.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "xla/pjrt/proto.h"

// These are field numbers in xla.CompileOptionsProto and in its build options.
enum {
  OPTIONS_BUILD = 3,
  OPTIONS_PORTABLE = 4,
  BUILD_DEVICE_ORDINAL = 1,
  BUILD_REPLICAS = 4,
  BUILD_PARTITIONS = 5,
};

enum {
  OWN_OPTIONS_BYTES = 5 * (1 + FY_PROTO_MAX_VARINT_BYTES)
};

static ferry_error *find_lane(const ferry_pjrt_client *client, const PJRT_Device *device,
                              size_t *out_lane) {
  for (size_t lane = 0; lane < client->device_count; lane++) {
    if (client->devices[lane].theirs == device) {
      *out_lane = lane;
      return NULL;
    }
  }
  return fy_error(FERRY_FAILED_PRECONDITION,
                  "the program runs on a device that is not among the client's %zu",
                  client->device_count);
}

static ferry_error *read_lanes(ferry_pjrt_executable *executable) {
  PJRT_LoadedExecutable_AddressableDevices_Args list = {.executable = executable->loaded};
  FY_TRY(FY_PJRT_CALL(executable->client->api, PJRT_LoadedExecutable_AddressableDevices, &list));
  executable->replica_count = fy_max(list.num_addressable_devices, 1);
  if (list.num_addressable_devices == 0) {
    return NULL;
  }
  executable->lanes = calloc(executable->replica_count, sizeof *executable->lanes);
  if (executable->lanes == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < executable->replica_count; i++) {
    FY_TRY(find_lane(executable->client, list.addressable_devices[i], &executable->lanes[i]));
  }
  return NULL;
}

static ferry_error *describe(ferry_pjrt_executable *executable) {
  const PJRT_Api *api = executable->client->api;
  PJRT_LoadedExecutable_GetExecutable_Args get = {.loaded_executable = executable->loaded};
  FY_TRY(FY_PJRT_CALL(api, PJRT_LoadedExecutable_GetExecutable, &get));
  executable->program = get.executable;
  FY_TRY(fy_program_signature_read(&executable->signature, api, executable->program));

  // The plugin will write this many results into an array whose length comes from the signature.
  PJRT_Executable_NumOutputs_Args outputs = {.executable = executable->program};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Executable_NumOutputs, &outputs));
  size_t declared = ferry_shape_child_count(executable->signature.results);
  if (outputs.num_outputs != declared) {
    return fy_error(FERRY_INTERNAL, "the plugin counts %zu results, and its HLO has %zu",
                    outputs.num_outputs, declared);
  }
  return read_lanes(executable);
}

ferry_error *fy_executable_adopt(ferry_pjrt_client *client, PJRT_LoadedExecutable *loaded,
                                 ferry_pjrt_executable **out_executable) {
  ferry_pjrt_executable *executable = malloc(sizeof *executable);
  if (executable == NULL) {
    FY_PJRT_FREE(client->api, PJRT_LoadedExecutable_Destroy, .executable = loaded);
    return fy_out_of_memory();
  }
  *executable = (ferry_pjrt_executable){.references = 1, .client = client, .loaded = loaded};
  atomic_fetch_add(&client->references, 1);
  ferry_error *error = describe(executable);
  if (error != NULL) {
    ferry_pjrt_executable_release(executable);
    return error;
  }
  *out_executable = executable;
  return NULL;
}

// Writes ferry's compile options, and returns their end. XLA reads an absent number as 0, so even
// its defaults are written.
static uint8_t *write_own_options(uint8_t *at, uint64_t replicas) {
  uint8_t build[OWN_OPTIONS_BYTES];
  uint8_t *end = fy_proto_put_integer(build, BUILD_DEVICE_ORDINAL, (uint64_t)-1);
  end = fy_proto_put_integer(end, BUILD_REPLICAS, fy_max(replicas, 1));
  end = fy_proto_put_integer(end, BUILD_PARTITIONS, 1);
  at = fy_proto_put_message(at, OPTIONS_BUILD, (fy_proto){build, (size_t)(end - build)});
  return fy_proto_put_integer(at, OPTIONS_PORTABLE, replicas == 0);
}

static ferry_error *compile(ferry_pjrt_client *client, const PJRT_Program *program,
                            const ferry_pjrt_compile_options *options,
                            ferry_pjrt_executable **out_executable) {
  if (options->replicas > client->device_count) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "%" PRIu64 " replicas need as many devices, and the client has %zu%s",
                    options->replicas, client->device_count,
                    client->platform == FERRY_PLATFORM_HOST
                        ? ": the lesser of its manager's host_device_count and the plugin's "
                          "setting cpu_device_count"
                        : "");
  }
  if (options->xla_options == NULL && options->xla_options_bytes > 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "xla_options is null");
  }
  uint8_t *encoded = malloc(fy_saturating_add(OWN_OPTIONS_BYTES, options->xla_options_bytes));
  if (encoded == NULL) {
    return fy_out_of_memory();
  }
  // Protocol buffers merge when they are laid end to end.
  uint8_t *end = write_own_options(encoded, options->replicas);
  if (options->xla_options_bytes > 0) {
    end = mempcpy(end, options->xla_options, options->xla_options_bytes);
  }
  PJRT_Client_Compile_Args request = {.client = client->handle,
                                      .program = program,
                                      .compile_options = (const char *)encoded,
                                      .compile_options_size = (size_t)(end - encoded)};
  ferry_error *error = FY_PJRT_CALL(client->api, PJRT_Client_Compile, &request);
  free(encoded);
  return error ? error : fy_executable_adopt(client, request.executable, out_executable);
}

ferry_error *ferry_pjrt_executable_compile(ferry_pjrt_client *client, const void *program,
                                           size_t bytes, const ferry_pjrt_compile_options *options,
                                           ferry_pjrt_executable **out_executable) {
  FY_REQUIRE(client);
  FY_REQUIRE(program);
  FY_REQUIRE(out_executable);
  FY_TRY(fy_client_check_process());
  ferry_pjrt_compile_options known;
  FY_TRY(fy_sized_read("ferry_pjrt_compile_options", &known, sizeof known, options));
  // MLIR's lexer needs a zero byte after the text, and the caller's text may have none.
  char *code = calloc(fy_saturating_add(bytes, 1), 1);
  if (code == NULL) {
    return fy_out_of_memory();
  }
  PJRT_Program source = {.struct_size = PJRT_Program_STRUCT_SIZE,
                         .code = memcpy(code, program, bytes),
                         .code_size = bytes,
                         .format = "mlir",
                         .format_size = strlen("mlir")};
  ferry_error *error = compile(client, &source, &known, out_executable);
  free(code);
  return error ? fy_error_wrap(error, "compiling a program") : NULL;
}

void ferry_pjrt_executable_release(ferry_pjrt_executable *executable) {
  if (executable == NULL || atomic_fetch_sub(&executable->references, 1) > 1 ||
      fy_client_is_inherited()) {
    return;
  }
  ferry_pjrt_client *client = executable->client;
  FY_PJRT_FREE(client->api, PJRT_Executable_Destroy, .executable = executable->program);
  FY_PJRT_FREE(client->api, PJRT_LoadedExecutable_Destroy, .executable = executable->loaded);
  ferry_shape_release(executable->signature.parameters);
  ferry_shape_release(executable->signature.results);
  free(executable->lanes);
  free(executable);
  atomic_fetch_sub(&client->references, 1);
}

ferry_error *ferry_pjrt_executable_fingerprint(const ferry_pjrt_executable *executable,
                                               const char **out_data, size_t *out_bytes) {
  FY_REQUIRE(executable);
  FY_REQUIRE(out_data);
  FY_REQUIRE(out_bytes);
  FY_TRY(fy_client_check_process());
  PJRT_Executable_Fingerprint_Args query = {.executable = executable->program};
  ferry_error *error = FY_PJRT_CALL(executable->client->api, PJRT_Executable_Fingerprint, &query);
  if (error != NULL) {
    return fy_error_wrap(error, "fingerprinting an executable");
  }
  *out_data = query.executable_fingerprint;
  *out_bytes = query.executable_fingerprint_size;
  return NULL;
}

const ferry_shape *ferry_pjrt_executable_parameter_shape(const ferry_pjrt_executable *executable) {
  return executable->signature.parameters;
}

const ferry_shape *ferry_pjrt_executable_result_shape(const ferry_pjrt_executable *executable) {
  return executable->signature.results;
}

size_t ferry_pjrt_executable_replica_count(const ferry_pjrt_executable *executable) {
  return executable->replica_count;
}
