#include "xla/pjrt/launch.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "xla/pjrt/endings.h"

// The plugin's Execute reads and fills these lists.
typedef struct execute_lists {
  size_t devices;
  size_t parameters;     // Each device has this many parameters.
  size_t outputs;        // Each device has this many results.
  PJRT_Buffer **buffers; // All the arguments come first, and then all the results.
  // They point into `buffers`, at each device's arguments and then at each device's results.
  PJRT_Buffer ***rows;
  PJRT_Event **events;
  int64_t *kept; // The program may not overwrite these parameters.
  size_t kept_count;
} execute_lists;

// A GPU plugin copies an aliased argument that it may not overwrite, but its copy of a dynamic one
// has no room for the stored sizes, and newer plugins abort. So ferry donates a copy instead.
static bool needs_own_copy(const ferry_pjrt_executable *executable, size_t parameter) {
  const ferry_pjrt_client *client = executable->client;
  const ferry_shape *shape = ferry_shape_child(executable->signature.parameters, parameter);
  return executable->is_aliased[parameter] && ferry_shape_dynamic_axes(shape) != 0 &&
         client->platform != FERRY_PLATFORM_HOST && client->api->PJRT_Buffer_CopyToMemory != NULL &&
         client->api->PJRT_Buffer_ReadyEvent != NULL;
}

// It waits for the copy, so that nothing is still reading the original if the launch is refused.
static ferry_error *replace_with_copy(const ferry_pjrt_client *client, size_t lane,
                                      PJRT_Buffer **handle) {
  PJRT_Buffer_CopyToMemory_Args copy = {.buffer = *handle,
                                        .dst_memory = client->devices[lane].memory};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Buffer_CopyToMemory, &copy));
  *handle = copy.dst_buffer;
  PJRT_Buffer_ReadyEvent_Args ready = {.buffer = *handle};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Buffer_ReadyEvent, &ready));
  return fy_plugin_await(client->api, ready.event);
}

// Keeps the program from overwriting any device's argument for that parameter.
static ferry_error *protect(const fy_launch *launch, execute_lists *list, size_t parameter) {
  if (!needs_own_copy(launch->executable, parameter)) {
    list->kept[list->kept_count++] = (int64_t)parameter;
    return NULL;
  }
  for (size_t device = 0; device < list->devices; device++) {
    ferry_error *error = replace_with_copy(launch->executable->client, launch->lanes[device],
                                           &list->rows[device][parameter]);
    if (error != NULL) {
      return fy_error_wrap(error, "copying the dynamic argument of parameter %zu", parameter);
    }
  }
  return NULL;
}

static void destroy_copies(const fy_launch *launch, const execute_lists *list) {
  for (size_t i = 0; i < launch->argument_count; i++) {
    if (list->buffers[i] != launch->arguments[i]->handle) {
      FY_PJRT_FREE(launch->executable->client->api, PJRT_Buffer_Destroy,
                   .buffer = list->buffers[i]);
    }
  }
}

static ferry_error *fill_lists(const fy_launch *launch, execute_lists *list) {
  for (size_t i = 0; i < launch->argument_count; i++) {
    list->buffers[i] = launch->arguments[i]->handle;
  }
  for (size_t device = 0; device < list->devices; device++) {
    list->rows[device] = list->buffers + device * list->parameters;
    list->rows[list->devices + device] =
        list->buffers + launch->argument_count + device * list->outputs;
  }
  for (size_t parameter = 0; parameter < list->parameters; parameter++) {
    bool is_donated = true;
    for (size_t i = parameter; is_donated && i < launch->argument_count; i += list->parameters) {
      is_donated = fy_array_try_donate(launch->arguments[i]);
    }
    FY_TRY(is_donated ? NULL : protect(launch, list, parameter));
  }
  return NULL;
}

// Takes the error that the plugin `reported`. A plugin may change a handler's code, or report a
// device that was only stopped by a failure on another. So if its message quotes the run's first
// failure, that failure is returned instead.
static ferry_error *trace_to_cause(int32_t launch_id, ferry_error *reported) {
  ferry_error *cause = fy_run_forget(launch_id);
  if (cause != NULL && strstr(ferry_error_message(reported), ferry_error_message(cause)) != NULL) {
    return fy_error_first(cause, reported);
  }
  ferry_error_destroy(cause);
  return reported;
}

// The CPU plugin compiles a program that only passes a dynamic parameter on, and then expects the
// argument to be smaller by its stored sizes.
static ferry_error *explain_refusal(const ferry_pjrt_executable *executable, ferry_error *error) {
  const ferry_shape *parameters = executable->signature.parameters;
  bool is_about_size = strstr(ferry_error_message(error), "buffer with incompatible size") != NULL;
  for (size_t i = 0; is_about_size && i < ferry_shape_child_count(parameters); i++) {
    if (ferry_shape_dynamic_axes(ferry_shape_child(parameters, i)) != 0) {
      ferry_error *cause = fy_error(
          FERRY_UNIMPLEMENTED,
          "parameter %zu is dynamic, and this plugin takes no dynamic argument. It says: %s", i,
          ferry_error_message(error));
      return fy_error_first(cause, error);
    }
  }
  return error;
}

static ferry_error *collect(const fy_launch *launch, const fy_run *run, const execute_lists *list) {
  ferry_pjrt_client *client = launch->executable->client;
  ferry_error *error = fy_endings_await(client->api, run, list->events, list->devices);
  PJRT_Buffer **handles = list->buffers + launch->argument_count;
  for (size_t i = 0; i < launch->result_count; i++) {
    if (error != NULL) {
      FY_PJRT_FREE(client->api, PJRT_Buffer_Destroy, .buffer = handles[i]);
      continue;
    }
    const ferry_shape *shape =
        ferry_shape_child(launch->executable->signature.results, i % list->outputs);
    error = fy_array_wrap(client, launch->lanes[i / list->outputs], shape, handles[i], NULL,
                          &launch->results[i]);
  }
  return error;
}

static ferry_error *execute(const fy_launch *launch, execute_lists *list) {
  const ferry_pjrt_executable *executable = launch->executable;
  const ferry_pjrt_client *client = executable->client;
  FY_TRY(fill_lists(launch, list));
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                                 .launch_id = launch->id,
                                 .non_donatable_input_indices = list->kept,
                                 .num_non_donatable_input_indices = list->kept_count};
  PJRT_LoadedExecutable_Execute_Args request = {
      .executable = executable->loaded,
      .options = &options,
      .argument_lists = (PJRT_Buffer *const *const *)list->rows,
      .num_devices = list->devices,
      .num_args = list->parameters,
      .output_lists = list->rows + list->devices,
      .device_complete_events = list->events,
      .execute_device = executable->lanes ? NULL : client->devices[launch->lanes[0]].theirs};
  ferry_error_destroy(fy_run_forget(launch->id));
  fy_run run = {0};
  fy_run_enter(&run, launch->id, FY_LAUNCHER_ORDINAL);
  FY_TRY(launch->channels ? fy_launch_channels_begin(launch->channels, &options) : NULL);
  ferry_error *error = FY_PJRT_CALL(client->api, PJRT_LoadedExecutable_Execute, &request);
  error = error ? explain_refusal(executable, error) : collect(launch, &run, list);
  if (launch->channels != NULL) {
    // The channels' error comes first, because the plugin never learns why a receive failed.
    error = fy_error_first(fy_launch_channels_end(launch->channels), error);
  }
  return trace_to_cause(launch->id, error);
}

ferry_error *fy_launch_run(const fy_launch *launch) {
  execute_lists list = {.devices = launch->executable->device_count};
  list.parameters = launch->argument_count / list.devices;
  list.outputs = launch->result_count / list.devices;
  list.buffers =
      calloc(fy_max(launch->argument_count + launch->result_count, 1), sizeof *list.buffers);
  list.rows = calloc(2 * list.devices, sizeof *list.rows);
  list.events = calloc(list.devices, sizeof *list.events);
  list.kept = calloc(fy_max(list.parameters, 1), sizeof *list.kept);
  bool has_lists = list.buffers && list.rows && list.events && list.kept;
  ferry_error *error = has_lists ? execute(launch, &list) : fy_out_of_memory();
  if (has_lists) {
    destroy_copies(launch, &list);
  }
  free(list.buffers);
  free(list.rows);
  free(list.events);
  free(list.kept);
  return error;
}

// PJRT has no call that waits for a device, so this runs an empty program on each. Errors are
// dropped, because there is no other way to wait.
void fy_launch_drain(const fy_launch *launch) {
  static const char nothing[] = "func.func @main() { return }";
  ferry_pjrt_executable *empty = NULL;
  ferry_error_destroy(ferry_pjrt_executable_compile(launch->executable->client, nothing,
                                                    strlen(nothing), NULL, &empty));
  for (size_t i = 0; empty != NULL && i < launch->executable->device_count; i++) {
    fy_launch marker = {.executable = empty, .lanes = &launch->lanes[i], .id = launch->id};
    ferry_error_destroy(fy_launch_run(&marker));
  }
  ferry_pjrt_executable_release(empty);
}
