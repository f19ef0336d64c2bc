#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "xla/pjrt/arguments.h"
#include "xla/pjrt/devices.h"
#include "xla/pjrt/launch.h"
#include "xla/pjrt/listeners.h"

struct ferry_pjrt_execution {
  atomic_int references; // The caller holds one, and the scheduler another.
  fy_launch launch;
  size_t chosen_lane;
  fy_listeners listeners;
  ferry_event *ended; // It completes with no error, even if the program failed.
  ferry_error *error;
  atomic_bool has_given_results;
};

// This is the execution whose end the thread is reporting, if any.
static _Thread_local const ferry_pjrt_execution *reporting;

static void release_inputs(fy_launch *launch) {
  for (size_t i = 0; launch->arguments != NULL && i < launch->argument_count; i++) {
    fy_array_release(launch->arguments[i]);
  }
  free(launch->arguments);
  launch->arguments = NULL;
  fy_launch_channels_destroy(launch->channels);
  launch->channels = NULL;
}

static void release_results(fy_launch *launch) {
  for (size_t i = 0; launch->results != NULL && i < launch->result_count; i++) {
    ferry_buffer_release(launch->results[i]);
  }
  free(launch->results);
  launch->results = NULL;
}

void ferry_pjrt_execution_release(ferry_pjrt_execution *execution) {
  if (execution == NULL || atomic_fetch_sub(&execution->references, 1) > 1 ||
      fy_client_is_inherited()) {
    return;
  }
  release_inputs(&execution->launch);
  release_results(&execution->launch);
  fy_listeners_drop(&execution->listeners);
  ferry_pjrt_executable_release(execution->launch.executable);
  ferry_event_release(execution->ended);
  ferry_error_destroy(execution->error);
  free(execution);
}

static void report_end(ferry_pjrt_execution *execution) {
  reporting = execution;
  fy_listeners_notify(&execution->listeners, execution->error);
  reporting = NULL;
  ferry_event_complete(execution->ended, NULL);
}

static void run(void *context) {
  ferry_pjrt_execution *execution = context;
  fy_launch *launch = &execution->launch;
  ferry_error *error = fy_launch_run(launch);
  if (error != NULL) {
    execution->error = fy_error_wrap(error, "running a program");
    release_results(launch);
  }
  // A GPU plugin reports a failure at once, while the program's earlier work is still queued and
  // reading the arguments. If their memory were reused, that work would send wrong messages.
  bool must_drain = error != NULL && launch->executable->client->platform != FERRY_PLATFORM_HOST;
  // A device may be stuck in a collective with the one that failed, so then the error comes first.
  bool reports_first = must_drain && launch->executable->device_count > 1;
  if (reports_first) {
    report_end(execution);
  }
  if (must_drain) {
    fy_launch_drain(launch);
  }
  release_inputs(launch);
  if (!reports_first) {
    report_end(execution);
  }
  ferry_pjrt_execution_release(execution);
}

static ferry_error *choose_lanes(ferry_pjrt_execution *execution, const ferry_device *device) {
  const ferry_pjrt_executable *executable = execution->launch.executable;
  execution->launch.lanes = executable->lanes ? executable->lanes : &execution->chosen_lane;
  if (device == NULL) {
    return NULL;
  }
  if (executable->lanes != NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "a program that was compiled for replicas, partitions "
                                            "or chosen devices has its devices already");
  }
  execution->chosen_lane = fy_client_lane_of_ours(executable->client, device);
  if (execution->chosen_lane == executable->client->device_count) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the chosen device is not one of the client's");
  }
  return NULL;
}

// The IDs that ferry chooses are negative, which keeps them apart from those that callers count up.
static ferry_error *choose_id(int64_t wanted, int32_t *out_id) {
  static atomic_uint count;
  if (wanted < INT32_MIN || wanted > INT32_MAX) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the launch ID %" PRId64 " does not fit in 32 bits",
                    wanted);
  }
  *out_id = wanted != 0 ? (int32_t)wanted : -1 - (int32_t)(atomic_fetch_add(&count, 1) % INT32_MAX);
  return NULL;
}

static ferry_error *prepare(ferry_pjrt_execution *execution, const ferry_pjrt_argument *arguments,
                            size_t count, const ferry_pjrt_execute_options *options,
                            fy_job **out_job) {
  fy_launch *launch = &execution->launch;
  const ferry_pjrt_executable *executable = launch->executable;
  size_t devices = executable->device_count;
  FY_TRY(choose_lanes(execution, options->device));
  FY_TRY(choose_id(options->launch_id, &launch->id));
  FY_TRY(fy_listeners_init(&execution->listeners, options));
  if (options->channels_count > 0) {
    FY_TRY(fy_launch_channels_create(executable, options, &launch->channels));
  }
  launch->argument_count = devices * ferry_shape_child_count(executable->signature.parameters);
  launch->result_count = devices * ferry_shape_child_count(executable->signature.results);
  launch->arguments = calloc(fy_max(launch->argument_count, 1), sizeof *launch->arguments);
  launch->results = calloc(fy_max(launch->result_count, 1), sizeof *launch->results);
  if (launch->arguments == NULL || launch->results == NULL) {
    return fy_out_of_memory();
  }
  FY_TRY(fy_arguments_gather(executable, launch->lanes, arguments, count, launch->arguments));
  FY_TRY(ferry_event_create(&execution->ended));
  *out_job = fy_job_create(launch->lanes, devices, run, execution);
  return *out_job ? NULL : fy_out_of_memory();
}

ferry_error *ferry_pjrt_execution_start(ferry_pjrt_executable *executable,
                                        const ferry_pjrt_argument *arguments, size_t count,
                                        const ferry_pjrt_execute_options *options,
                                        ferry_pjrt_execution **out_execution) {
  FY_REQUIRE(executable);
  FY_REQUIRE(out_execution);
  if (count > 0) {
    FY_REQUIRE(arguments);
  }
  FY_TRY(fy_client_check_process());
  ferry_pjrt_execute_options known;
  FY_TRY(fy_sized_read("ferry_pjrt_execute_options", &known, sizeof known, options));
  ferry_pjrt_execution *execution = malloc(sizeof *execution);
  if (execution == NULL) {
    return fy_out_of_memory();
  }
  *execution = (ferry_pjrt_execution){.references = 1, .launch.executable = executable};
  atomic_fetch_add(&executable->references, 1);
  fy_job *job = NULL;
  ferry_error *error = prepare(execution, arguments, count, &known, &job);
  if (error != NULL) {
    ferry_pjrt_execution_release(execution);
    return fy_error_wrap(error, "starting a program");
  }
  for (size_t i = 0; i < count; i++) {
    ferry_buffer_release(arguments[i].donate ? arguments[i].buffer : NULL);
  }
  atomic_fetch_add(&execution->references, 1);
  *out_execution = execution;
  fy_scheduler_submit(executable->client->scheduler, job);
  return NULL;
}

ferry_error *ferry_pjrt_execution_wait(ferry_pjrt_execution *execution, int64_t timeout_ns,
                                       ferry_cancel *cancel) {
  FY_REQUIRE(execution);
  if (execution == reporting) {
    return NULL;
  }
  int64_t deadline_ns = fy_deadline(fy_now_ns(), timeout_ns);
  ferry_error *error = ferry_event_wait(execution->ended, timeout_ns, cancel);
  // The check of the caller's cancel may give this code too, before the deadline.
  if (ferry_error_code(error) == FERRY_DEADLINE_EXCEEDED && fy_now_ns() >= deadline_ns) {
    ferry_error_destroy(error);
    error = fy_error(FERRY_DEADLINE_EXCEEDED, "it has not ended after %g s",
                     (double)timeout_ns / FY_SECOND_NS);
  }
  return error ? fy_error_wrap(error, "waiting for a program") : NULL;
}

ferry_error *ferry_pjrt_execution_take_results(ferry_pjrt_execution *execution,
                                               ferry_buffer **out_results, size_t count) {
  FY_REQUIRE(execution);
  fy_launch *launch = &execution->launch;
  if (count > 0) {
    FY_REQUIRE(out_results);
  }
  if (count > 0 && count != launch->result_count) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: there are %zu results, and room for %zu", __func__,
                    launch->result_count, count);
  }
  FY_TRY(ferry_pjrt_execution_wait(execution, FERRY_FOREVER, NULL));
  if (execution->error != NULL) {
    return ferry_error_create(ferry_error_code(execution->error),
                              ferry_error_message(execution->error));
  }
  if (count > 0 && atomic_exchange(&execution->has_given_results, true)) {
    return fy_error(FERRY_FAILED_PRECONDITION, "%s: they have been taken already", __func__);
  }
  for (size_t i = 0; i < count; i++) {
    out_results[i] = launch->results[i];
    launch->results[i] = NULL;
  }
  return NULL;
}
