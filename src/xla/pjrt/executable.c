#include "xla/pjrt/executable.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "xla/pjrt/devices.h"
#include "xla/pjrt/hlo.h"

// A plugin that cannot count partitions is taken to have none, and can still run other programs.
static ferry_error *count_partitions(ferry_pjrt_executable *executable) {
  const PJRT_Api *api = executable->client->api;
  executable->partition_count = 1;
  if (api->PJRT_Executable_NumPartitions == NULL) {
    return NULL;
  }
  PJRT_Executable_NumPartitions_Args query = {.executable = executable->program};
  ferry_error *error = FY_PJRT_CALL(api, PJRT_Executable_NumPartitions, &query);
  if (error == NULL) {
    executable->partition_count = query.num_partitions;
  }
  return fy_plugin_forgive_unimplemented(error);
}

static ferry_error *read_lanes(ferry_pjrt_executable *executable) {
  const ferry_pjrt_client *client = executable->client;
  PJRT_LoadedExecutable_AddressableDevices_Args list = {.executable = executable->loaded};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_LoadedExecutable_AddressableDevices, &list));
  executable->device_count = fy_max(list.num_addressable_devices, 1);
  if (list.num_addressable_devices == 0) {
    return NULL;
  }
  executable->lanes = calloc(executable->device_count, sizeof *executable->lanes);
  if (executable->lanes == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < executable->device_count; i++) {
    executable->lanes[i] = fy_client_lane_of_theirs(client, list.addressable_devices[i]);
    if (executable->lanes[i] == client->device_count) {
      return fy_error(FERRY_FAILED_PRECONDITION,
                      "the program runs on a device that is not among the client's %zu%s",
                      client->device_count, fy_client_explain_device_count(client));
    }
  }
  return NULL;
}

static ferry_error *read_aliases(ferry_pjrt_executable *executable, fy_proto module) {
  size_t count = ferry_shape_child_count(executable->signature.parameters);
  executable->is_aliased = calloc(fy_max(count, 1), sizeof *executable->is_aliased);
  if (executable->is_aliased == NULL) {
    return fy_out_of_memory();
  }
  fy_hlo_mark_aliased(module, executable->is_aliased, count);
  return NULL;
}

static ferry_error *read_hlo(ferry_pjrt_executable *executable) {
  fy_hlo hlo = {0};
  ferry_error *error = fy_hlo_fetch(&hlo, executable->client->api, executable->program);
  error = error ? error : fy_program_signature_read(&executable->signature, hlo.module);
  if (error != NULL) {
    error = fy_error_wrap(error, "reading the shapes of the parameters and results");
  }
  error = error ? error : fy_hlo_check_feeds(hlo.module);
  error = error ? error : read_aliases(executable, hlo.module);
  free(hlo.memory);
  return error;
}

static ferry_error *describe(ferry_pjrt_executable *executable) {
  const PJRT_Api *api = executable->client->api;
  PJRT_LoadedExecutable_GetExecutable_Args get = {.loaded_executable = executable->loaded};
  FY_TRY(FY_PJRT_CALL(api, PJRT_LoadedExecutable_GetExecutable, &get));
  executable->program = get.executable;
  FY_TRY(read_hlo(executable));

  // The plugin will write this many results into an array whose length comes from the signature.
  PJRT_Executable_NumOutputs_Args outputs = {.executable = executable->program};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Executable_NumOutputs, &outputs));
  size_t declared = ferry_shape_child_count(executable->signature.results);
  if (outputs.num_outputs != declared) {
    return fy_error(FERRY_INTERNAL, "the plugin counts %zu results, and its HLO has %zu",
                    outputs.num_outputs, declared);
  }
  FY_TRY(count_partitions(executable));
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
  free(executable->is_aliased);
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
  return executable->device_count;
}

size_t ferry_pjrt_executable_partition_count(const ferry_pjrt_executable *executable) {
  return executable->partition_count;
}

ferry_device *ferry_pjrt_executable_device(const ferry_pjrt_executable *executable, size_t index) {
  bool has_device = executable->lanes != NULL && index < executable->device_count;
  return has_device ? executable->client->devices[executable->lanes[index]].ours : NULL;
}

PJRT_LoadedExecutable *ferry_pjrt_executable_handle(const ferry_pjrt_executable *executable) {
  return executable->loaded;
}
