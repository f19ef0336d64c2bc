#include "xla/pjrt/placement.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "xla/pjrt/devices.h"

static ferry_error *check_devices(const ferry_pjrt_client *client,
                                  const ferry_pjrt_compile_options *options) {
  if (options->devices == NULL && options->device_count > 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the list of devices is null");
  }
  for (size_t i = 0; i < options->device_count; i++) {
    if (fy_client_lane_of_ours(client, options->devices[i]) == client->device_count) {
      return fy_error(FERRY_INVALID_ARGUMENT, "devices[%zu] is not one of the client's", i);
    }
    for (size_t earlier = 0; earlier < i; earlier++) {
      if (options->devices[earlier] == options->devices[i]) {
        return fy_error(FERRY_INVALID_ARGUMENT, "devices[%zu] and devices[%zu] are the same",
                        earlier, i);
      }
    }
  }
  return NULL;
}

// A module with replicas and no partitions is whole on each device, so it can run on any one.
static ferry_error *count_replicas(const ferry_pjrt_compile_options *options,
                                   const fy_mlir_facts *module, size_t partitions,
                                   size_t *out_replicas) {
  *out_replicas = 1;
  if (options->replicas > 0) {
    *out_replicas = options->replicas;
  } else if (options->device_count > 0) {
    *out_replicas = fy_max(options->device_count / partitions, 1);
  } else if (partitions > 1 && module->replicas == FY_MLIR_UNREADABLE) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "ferry cannot read a count in the module's " FY_MLIR_REPLICAS
                    "; set `replicas`");
  } else if (partitions > 1 && module->replicas > 0) {
    *out_replicas = (size_t)module->replicas;
  }
  return NULL;
}

static ferry_error *check_counts(const ferry_pjrt_client *client,
                                 const ferry_pjrt_compile_options *options,
                                 const fy_placement *placement) {
  size_t needed = fy_saturating_multiply(placement->replicas, placement->partitions);
  if (options->device_count > 0 && options->device_count != needed) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "replicas times partitions, %zu x %zu, is %zu, and `devices` lists %zu",
                    placement->replicas, placement->partitions, needed, options->device_count);
  }
  if (needed > client->device_count) {
    return fy_error(
        FERRY_INVALID_ARGUMENT,
        "replicas times partitions, %zu x %zu, is %zu devices, and the client has %zu%s",
        placement->replicas, placement->partitions, needed, client->device_count,
        fy_client_explain_device_count(client));
  }
  return NULL;
}

ferry_error *fy_placement_choose(const ferry_pjrt_client *client,
                                 const ferry_pjrt_compile_options *options,
                                 const fy_mlir_facts *module, fy_placement *out_placement) {
  size_t asked = module->partitions > 1 ? (size_t)module->partitions : 1;
  size_t partitions = options->partitions > 0 ? options->partitions : asked;
  // One partition is a request to run the module whole, with its shardings ignored.
  if (asked > 1 && partitions > 1 && partitions != asked) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the module's " FY_MLIR_PARTITIONS " is %zu, and `partitions` is %zu", asked,
                    partitions);
  }
  *out_placement = (fy_placement){.partitions = partitions,
                                  .is_portable = partitions == 1 && options->replicas == 0 &&
                                                 options->device_count == 0};
  FY_TRY(check_devices(client, options));
  FY_TRY(count_replicas(options, module, partitions, &out_placement->replicas));
  ferry_error *error = check_counts(client, options, out_placement);
  if (error != NULL && options->partitions == 0 && asked > client->device_count) {
    return fy_error_wrap(error, "the module asks for partitions, and runs whole only if "
                                "`partitions` is 1");
  }
  return error;
}

// These checks follow the compilation, so that a module that is invalid gets the plugin's error,
// and so that partitions which were set through xla_options count.
ferry_error *fy_placement_check(const ferry_pjrt_executable *executable,
                                const ferry_pjrt_compile_options *options,
                                const fy_mlir_facts *module) {
  if (module->partitions > 1 && options->partitions != 1 &&
      executable->partition_count != (size_t)module->partitions) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the module's " FY_MLIR_PARTITIONS " is %" PRId64
                    ", and the plugin compiled it for %zu. Does xla_options set another number?",
                    module->partitions, executable->partition_count);
  }
  if (module->partitions == FY_MLIR_UNREADABLE && options->partitions == 0 &&
      executable->partition_count == 1) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "ferry cannot read a count in the module's " FY_MLIR_PARTITIONS
                    "; set `partitions`");
  }
  return NULL;
}
