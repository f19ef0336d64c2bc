// This file writes XLA's compile options and has the plugin compile a module with them.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "xla/pjrt/devices.h"
#include "xla/pjrt/placement.h"

// These are field numbers in xla.CompileOptionsProto and in its parts.
enum {
  OPTIONS_BUILD = 3,
  OPTIONS_PORTABLE = 4,
  BUILD_DEVICE_ORDINAL = 1,
  BUILD_REPLICAS = 4,
  BUILD_PARTITIONS = 5,
  BUILD_USE_SPMD = 6,
  BUILD_ASSIGNMENT = 9,
  BUILD_USE_SHARDY = 19,
  ASSIGNMENT_REPLICAS = 1,
  ASSIGNMENT_PARTITIONS = 2,
  ASSIGNMENT_COLUMNS = 3,
  COLUMN_DEVICE_IDS = 1,
};

enum {
  FIELD_BYTES = 2 + FY_PROTO_MAX_VARINT_BYTES, // The most for an integer, or for a message's head.
  FIXED_FIELDS = 10,                           // How many do not depend on the devices.
};

typedef struct request {
  ferry_pjrt_client *client;
  ferry_pjrt_compile_options options;
  fy_mlir_facts module;
  fy_placement placement;
} request;

static bool caller_sets(const ferry_pjrt_compile_options *options, uint64_t build_field) {
  fy_proto rest = {options->xla_options, options->xla_options_bytes};
  for (fy_proto build; fy_proto_next(&rest, OPTIONS_BUILD, &build);) {
    if (fy_proto_find(build, build_field).data != NULL) {
      return true;
    }
  }
  return false;
}

// With both replicas and partitions, XLA's default would not take the client's devices in order. A
// caller who places the program through xla_options is left to XLA's rules.
static bool needs_assignment(const request *self) {
  const ferry_pjrt_compile_options *options = &self->options;
  bool is_placed = caller_sets(options, BUILD_REPLICAS) || caller_sets(options, BUILD_PARTITIONS) ||
                   caller_sets(options, BUILD_ASSIGNMENT);
  return options->device_count > 0 ||
         (self->placement.replicas > 1 && self->placement.partitions > 1 && !is_placed);
}

static int device_id(const request *self, size_t index) {
  size_t lane = self->options.device_count > 0
                    ? fy_client_lane_of_ours(self->client, self->options.devices[index])
                    : index;
  return self->client->devices[lane].id;
}

// XLA lists each partition's devices, one for each replica.
static uint8_t *write_assignment(const request *self, uint8_t *at) {
  const fy_placement *placement = &self->placement;
  at = fy_proto_put_integer(at, ASSIGNMENT_REPLICAS, placement->replicas);
  at = fy_proto_put_integer(at, ASSIGNMENT_PARTITIONS, placement->partitions);
  for (size_t partition = 0; partition < placement->partitions; partition++) {
    uint8_t *column = at;
    for (size_t replica = 0; replica < placement->replicas; replica++) {
      int id = device_id(self, replica * placement->partitions + partition);
      at = fy_proto_put_integer(at, COLUMN_DEVICE_IDS, (uint64_t)id);
    }
    at = fy_proto_enclose(column, at, ASSIGNMENT_COLUMNS);
  }
  return at;
}

// Writes ferry's compile options, and returns their end. XLA reads an absent number as 0, so even
// its defaults are written.
static uint8_t *write_own_options(const request *self, uint8_t *start) {
  uint8_t *at = fy_proto_put_integer(start, BUILD_DEVICE_ORDINAL, (uint64_t)-1);
  at = fy_proto_put_integer(at, BUILD_REPLICAS, self->placement.replicas);
  at = fy_proto_put_integer(at, BUILD_PARTITIONS, self->placement.partitions);
  if (self->placement.partitions > 1) {
    at = fy_proto_put_integer(at, BUILD_USE_SPMD, true);
    at = fy_proto_put_integer(at, BUILD_USE_SHARDY, self->module.uses_shardy);
  }
  if (needs_assignment(self)) {
    at = fy_proto_enclose(at, write_assignment(self, at), BUILD_ASSIGNMENT);
  }
  at = fy_proto_enclose(start, at, OPTIONS_BUILD);
  return fy_proto_put_integer(at, OPTIONS_PORTABLE, self->placement.is_portable);
}

// Adds the cause and the remedy to those of the plugin's errors that name only XLA's internals.
static ferry_error *explain_refusal(ferry_error *error) {
  const char *message = ferry_error_message(error);
  if (ferry_error_code(error) == FERRY_UNIMPLEMENTED && strstr(message, "PadToStatic") != NULL) {
    return fy_error_wrap(
        error,
        "this plugin cannot read a dynamic array from a parameter or a custom call. Pass it at its "
        "bounds, with its sizes apart, and use stablehlo.set_dimension_size. The plugin says");
  }
  if (strstr(message, "Side-effect HLO must have sharding") != NULL) {
    return fy_error_wrap(error,
                         "XLA cannot tell which partitions are to make a call that has side "
                         "effects. Put the call inside sdy.manual_computation. The plugin says");
  }
  return error;
}

static ferry_error *call_plugin(const request *self, const PJRT_Program *program,
                                PJRT_LoadedExecutable **out_loaded) {
  size_t own_bytes = (FIXED_FIELDS + 2 * self->client->device_count) * FIELD_BYTES;
  uint8_t *encoded = malloc(fy_saturating_add(own_bytes, self->options.xla_options_bytes));
  if (encoded == NULL) {
    return fy_out_of_memory();
  }
  // Protocol buffers merge when they are laid end to end.
  uint8_t *end = write_own_options(self, encoded);
  if (self->options.xla_options_bytes > 0) {
    end = mempcpy(end, self->options.xla_options, self->options.xla_options_bytes);
  }
  PJRT_Client_Compile_Args call = {.client = self->client->handle,
                                   .program = program,
                                   .compile_options = (const char *)encoded,
                                   .compile_options_size = (size_t)(end - encoded)};
  ferry_error *error = FY_PJRT_CALL(self->client->api, PJRT_Client_Compile, &call);
  free(encoded);
  *out_loaded = call.executable;
  return explain_refusal(error);
}

// On one partition XLA may drop the collectives of code that was written for a shard, and give a
// wrong result with no error. Text and bytecode both spell out the names that mark such code.
static ferry_error *check_can_run_whole(const request *self, const PJRT_Program *program) {
  static const char *const marks[] = {"manual_computation", "SPMDFullToShardShape",
                                      "SPMDShardToFullShape"};
  bool is_overruled = self->module.partitions > 1 && self->placement.partitions == 1;
  for (size_t i = 0; is_overruled && i < FY_COUNT_OF(marks); i++) {
    if (memmem(program->code, program->code_size, marks[i], strlen(marks[i])) != NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT,
                      "`partitions` is 1, and the module has a %s for its %" PRId64
                      " partitions, so it cannot run whole",
                      marks[i], self->module.partitions);
    }
  }
  return NULL;
}

static ferry_error *compile(request *self, const PJRT_Program *program,
                            ferry_pjrt_executable **out_executable) {
  if (self->options.xla_options == NULL && self->options.xla_options_bytes > 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "xla_options is null");
  }
  if (self->options.device_count > 0 && caller_sets(&self->options, BUILD_ASSIGNMENT)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "both `devices` and xla_options assign its devices");
  }
  if (fy_is_saved_executable(program->code, program->code_size)) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "it is a saved executable, which ferry_pjrt_executable_deserialize loads");
  }
  if (fy_mlir_is_bytecode(program->code, program->code_size)) {
    FY_TRY(fy_mlir_read_bytecode(program->code, program->code_size, &self->module));
  } else {
    self->module = fy_mlir_read_text(program->code);
  }
  FY_TRY(fy_placement_choose(self->client, &self->options, &self->module, &self->placement));
  FY_TRY(check_can_run_whole(self, program));
  PJRT_LoadedExecutable *loaded = NULL;
  FY_TRY(call_plugin(self, program, &loaded));
  ferry_pjrt_executable *executable;
  FY_TRY(fy_executable_adopt(self->client, loaded, &executable));
  ferry_error *error = fy_placement_check(executable, &self->options, &self->module);
  if (error != NULL) {
    ferry_pjrt_executable_release(executable);
    return error;
  }
  *out_executable = executable;
  return NULL;
}

ferry_error *ferry_pjrt_executable_compile(ferry_pjrt_client *client, const void *program,
                                           size_t bytes, const ferry_pjrt_compile_options *options,
                                           ferry_pjrt_executable **out_executable) {
  FY_REQUIRE(client);
  FY_REQUIRE(program);
  FY_REQUIRE(out_executable);
  FY_TRY(fy_client_check_process());
  request self = {.client = client};
  FY_TRY(fy_sized_read("ferry_pjrt_compile_options", &self.options, sizeof self.options, options));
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
  ferry_error *error = compile(&self, &source, out_executable);
  free(code);
  return error ? fy_error_wrap(error, "compiling a program") : NULL;
}
