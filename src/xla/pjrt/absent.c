// This file implements ferry/pjrt.h in a build without PJRT's header, so that every build exports
// the same symbols. No client can be made, so no function here is ever given a valid handle.
#include "base/error.h"
#include "ferry/pjrt.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

FY_FAILURE static ferry_error *absent(const char *caller) {
  return fy_error(FERRY_UNIMPLEMENTED,
                  "%s: this libferry_xla was built without pjrt_c_api.h. Run `pip install "
                  "xla-cpu-pjrt`, or set FERRY_PJRT_INCLUDE_DIR to the folder that holds the "
                  "header, and build ferry again",
                  caller);
}

ferry_error *ferry_pjrt_client_create(const char *plugin_path,
                                      const ferry_pjrt_client_options *options,
                                      ferry_pjrt_client **out_client) {
  return absent(__func__);
}

ferry_error *ferry_pjrt_client_adopt(const struct PJRT_Api *api, struct PJRT_Client *handle,
                                     const ferry_pjrt_client_options *options,
                                     ferry_pjrt_client **out_client) {
  return absent(__func__);
}

ferry_error *ferry_pjrt_client_destroy(ferry_pjrt_client *client) {
  return client ? absent(__func__) : NULL;
}

ferry_device *ferry_pjrt_client_device(const ferry_pjrt_client *client, size_t index) {
  return NULL;
}

const struct PJRT_Api *ferry_pjrt_client_api(const ferry_pjrt_client *client) {
  return NULL;
}

struct PJRT_Client *ferry_pjrt_client_handle(const ferry_pjrt_client *client) {
  return NULL;
}

struct PJRT_Device *ferry_pjrt_client_device_handle(const ferry_pjrt_client *client, size_t index) {
  return NULL;
}

ferry_error *ferry_pjrt_client_register_handler(ferry_pjrt_client *client, const char *target,
                                                void (*handler)(void), uint32_t traits) {
  return absent(__func__);
}

ferry_error *ferry_pjrt_buffer_wrap(ferry_pjrt_client *client, struct PJRT_Buffer *handle,
                                    const ferry_pjrt_wrap_options *options, int64_t timeout_ns,
                                    ferry_cancel *cancel, ferry_buffer **out_buffer) {
  return absent(__func__);
}

struct PJRT_Buffer *ferry_pjrt_buffer_handle(ferry_pjrt_client *client,
                                             const ferry_buffer *buffer) {
  return NULL;
}

ferry_error *ferry_pjrt_executable_compile(ferry_pjrt_client *client, const void *program,
                                           size_t bytes, const ferry_pjrt_compile_options *options,
                                           ferry_pjrt_executable **out_executable) {
  return absent(__func__);
}

ferry_error *ferry_pjrt_executable_serialize(const ferry_pjrt_executable *executable,
                                             void **out_data, size_t *out_bytes) {
  return absent(__func__);
}

ferry_error *ferry_pjrt_executable_deserialize(ferry_pjrt_client *client, const void *data,
                                               size_t bytes,
                                               ferry_pjrt_executable **out_executable) {
  return absent(__func__);
}

void ferry_pjrt_executable_release(ferry_pjrt_executable *executable) {}

ferry_error *ferry_pjrt_executable_fingerprint(const ferry_pjrt_executable *executable,
                                               const char **out_data, size_t *out_bytes) {
  return absent(__func__);
}

const ferry_shape *ferry_pjrt_executable_parameter_shape(const ferry_pjrt_executable *executable) {
  return NULL;
}

const ferry_shape *ferry_pjrt_executable_result_shape(const ferry_pjrt_executable *executable) {
  return NULL;
}

size_t ferry_pjrt_executable_replica_count(const ferry_pjrt_executable *executable) {
  return 0;
}

size_t ferry_pjrt_executable_partition_count(const ferry_pjrt_executable *executable) {
  return 0;
}

ferry_device *ferry_pjrt_executable_device(const ferry_pjrt_executable *executable, size_t index) {
  return NULL;
}

struct PJRT_LoadedExecutable *
ferry_pjrt_executable_handle(const ferry_pjrt_executable *executable) {
  return NULL;
}

ferry_error *ferry_pjrt_execution_start(ferry_pjrt_executable *executable,
                                        const ferry_pjrt_argument *arguments, size_t count,
                                        const ferry_pjrt_execute_options *options,
                                        ferry_pjrt_execution **out_execution) {
  return absent(__func__);
}

ferry_error *ferry_pjrt_execution_wait(ferry_pjrt_execution *execution, int64_t timeout_ns,
                                       ferry_cancel *cancel) {
  return absent(__func__);
}

ferry_error *ferry_pjrt_execution_take_results(ferry_pjrt_execution *execution,
                                               ferry_buffer **out_results, size_t count) {
  return absent(__func__);
}

void ferry_pjrt_execution_release(ferry_pjrt_execution *execution) {}

// NOLINTEND(misc-unused-parameters)
