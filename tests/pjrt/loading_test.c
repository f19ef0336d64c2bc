// What ferry asks of a plugin that it loads, on the stand-in plugin.
#include "base/fixtures.h"
#include "pjrt/standin_rig.h"
#include "standin/standin.h"
#include "xla/frame.h"

static ferry_error *try_to_load(const ferry_pjrt_setting *settings, size_t count) {
  ferry_pjrt_client_options options = {sizeof options, rig.manager, settings, count};
  ferry_pjrt_client *client = NULL;
  ferry_error *error = ferry_pjrt_client_create(rig.plugin_path, &options, &client);
  assert_true((error == NULL) == (client != NULL));
  assert_ok(ferry_pjrt_client_destroy(client));
  return error;
}

static ferry_error *load_with_table(PJRT_Api *table) {
  PJRT_Api *sound = plugin->api;
  plugin->api = table;
  ferry_error *error = try_to_load(NULL, 0);
  plugin->api = sound;
  return error;
}

#define AT(function) offsetof(PJRT_Api, function)
static const size_t for_wrapping[] = {AT(PJRT_Event_OnReady),
                                      AT(PJRT_Memory_Kind),
                                      AT(PJRT_Buffer_ElementType),
                                      AT(PJRT_Buffer_Dimensions),
                                      AT(PJRT_Buffer_DynamicDimensionIndices),
                                      AT(PJRT_Buffer_GetMemoryLayout),
                                      AT(PJRT_Buffer_OnDeviceSizeInBytes),
                                      AT(PJRT_Buffer_Device),
                                      AT(PJRT_Buffer_Memory),
                                      AT(PJRT_Buffer_IsDeleted),
                                      AT(PJRT_Buffer_ReadyEvent)};

// Gives the stand-in's table without the functions that a plugin may lack.
static PJRT_Api least_table(void) {
  PJRT_Api table = *plugin->api;
  for (size_t i = 0; i < sizeof for_wrapping / sizeof for_wrapping[0]; i++) {
    memset((char *)&table + for_wrapping[i], 0, sizeof(void *));
  }
  table.PJRT_Executable_NumPartitions = NULL;
  return table;
}

static void the_version_is_checked(void **state) {
  (void)state;
  PJRT_Api table = *plugin->api;
  table.pjrt_api_version.minor_version = 56;
  assert_fails(load_with_table(&table), FERRY_FAILED_PRECONDITION, rig.plugin_path, "is 0.56",
               "needs 0.57");
  table.pjrt_api_version = (PJRT_Api_Version){.major_version = 1, .minor_version = 90};
  assert_fails(load_with_table(&table), FERRY_FAILED_PRECONDITION, "is 1.90");
}

static void the_function_table_is_checked(void **state) {
  (void)state;
  assert_fails(load_with_table(NULL), FERRY_FAILED_PRECONDITION, "no function table");
  PJRT_Api table = *plugin->api;
  table.struct_size = offsetof(PJRT_Api, PJRT_Executable_Fingerprint);
  assert_fails(load_with_table(&table), FERRY_FAILED_PRECONDITION,
               "lacks PJRT_Executable_Fingerprint");
  table.struct_size = sizeof table.struct_size;
  assert_fails(load_with_table(&table), FERRY_FAILED_PRECONDITION, "no function table");

  // The stand-in has only the functions that ferry calls.
  PJRT_Api least = least_table();
  for (size_t offset = offsetof(PJRT_Api, PJRT_Error_Destroy); offset < sizeof table;
       offset += sizeof(void *)) {
    table = least;
    memset((char *)&table + offset, 0, sizeof(void *));
    if (memcmp(&table, &least, sizeof table) != 0) {
      assert_fails(load_with_table(&table), FERRY_FAILED_PRECONDITION, "lacks PJRT_");
    }
  }
}

// Gives the error of wrapping a result.
static ferry_error *run_and_wrap_with_table(PJRT_Api table) {
  PJRT_Api sound = *plugin->api;
  *plugin->api = table;
  assert_ok(try_to_load(NULL, 0));
  ferry_pjrt_executable *program = rig_compile(ON_VECTOR, 2);
  assert_int_equal(ferry_pjrt_executable_partition_count(program), 1);
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
  ferry_buffer *results[2];
  assert_ok(rig_run(program, arguments, 2, NULL, results, 2));
  ferry_buffer *wrapped = NULL;
  ferry_error *error = ferry_pjrt_buffer_wrap(
      rig.client, ferry_pjrt_buffer_handle(rig.client, results[0]), NULL, 0, NULL, &wrapped);
  ferry_buffer_release(wrapped);
  rig_assert_vector(results[0], VECTOR(1));
  rig_assert_vector(results[1], VECTOR(2));
  *plugin->api = sound;
  return error;
}

static void a_plugin_that_cannot_describe_buffers_still_runs_programs(void **state) {
  (void)state;
  assert_fails(run_and_wrap_with_table(least_table()), FERRY_FAILED_PRECONDITION,
               "wrapping a PJRT buffer", "lacks PJRT_Event_OnReady");
  for (size_t i = 0; i < sizeof for_wrapping / sizeof for_wrapping[0]; i++) {
    PJRT_Api table = *plugin->api;
    memset((char *)&table + for_wrapping[i], 0, sizeof(void *));
    assert_fails(run_and_wrap_with_table(table), FERRY_FAILED_PRECONDITION, "lacks PJRT_");
  }
  plugin->has_stubs = true;
  assert_fails(run_and_wrap_with_table(*plugin->api), FERRY_UNIMPLEMENTED, "a stub");
}

static void a_plugin_needs_the_ffi_and_a_known_platform(void **state) {
  (void)state;
  PJRT_Extension_Base *ffi = plugin->api->extension_start->next;
  ffi->struct_size--;
  assert_fails(try_to_load(NULL, 0), FERRY_FAILED_PRECONDITION, "no FFI extension");
  ffi->struct_size++;

  plugin->platform_name = "tpu";
  assert_fails(try_to_load(NULL, 0), FERRY_UNIMPLEMENTED, "\"tpu\"");
  plugin->platform_name = standin_open() ? "cpu" : "cuda";
  assert_fails(try_to_load(NULL, 0), FERRY_INVALID_ARGUMENT, "the manager's is");
  plugin->platform_name = NULL;
}

static void settings_reach_the_plugin(void **state) {
  (void)state;
  ferry_pjrt_setting settings[] = {{"allocator", .text = "bfc"},
                                   {"preallocate", FERRY_TYPE_PRED, .number = 0},
                                   {"memory_fraction", FERRY_TYPE_F32, .number = 0.5},
                                   {"node_id", FERRY_TYPE_S64, .number = -3}};
  assert_ok(try_to_load(settings, 4));
  assert_string_equal(plugin->settings,
                      "allocator='bfc';preallocate=false;memory_fraction=0.50;node_id=-3;");
  settings[3].number = 1.5;
  assert_fails(try_to_load(settings, 4), FERRY_INVALID_ARGUMENT, "\"node_id\"", "whole");
  settings[0].name = NULL;
  assert_fails(try_to_load(settings, 4), FERRY_INVALID_ARGUMENT, "no name");
  assert_fails(try_to_load(NULL, 1), FERRY_INVALID_ARGUMENT, "settings are null");
}

static void a_setting_may_be_a_list_and_needs_no_type(void **state) {
  (void)state;
  ferry_pjrt_setting settings[] = {
      {"visible_devices", .integers = (int64_t[]){2, 3}, .integer_count = 2},
      {"num_nodes", .number = 1}};
  assert_ok(try_to_load(settings, 2));
  assert_string_equal(plugin->settings, "visible_devices=[2][3];num_nodes=1;");
  settings[0].text = "2,3";
  assert_fails(try_to_load(settings, 2), FERRY_INVALID_ARGUMENT, "\"visible_devices\"", "both");
  settings[0].integers = NULL;
  assert_fails(try_to_load(settings, 2), FERRY_INVALID_ARGUMENT, "\"visible_devices\"", "null");
}

static void *stream;

static ferry_error *write_tick(int xla_ordinal, int launch_id) {
  static frame call;
  frame_begin(&call, "ferry_outfeed_write", FERRY_PLATFORM_HOST);
  call.handler = (XLA_FFI_Handler *)plugin->write_handler;
  call.xla_ordinal = xla_ordinal;
  call.run_id = launch_id;
  call.stream = stream;
  frame_set_integer(&call, "version", 1);
  frame_set_string(&call, "feed", "ticks");
  frame_set_string(&call, "shape", "()");
  return frame_call(&call);
}

static void the_registered_handlers_find_the_clients_devices(void **state) {
  (void)state;
  const standin_controls *driver = standin_open();
  const char *xla_names[] = {"Host", "CUDA", "ROCM"};
  assert_string_equal(plugin->handler_platform,
                      xla_names[ferry_manager_platform(rig.manager) - FERRY_PLATFORM_HOST]);
  assert_int_equal(ferry_device_ordinal(rig.devices[1]), driver ? PLUGIN_GPU_HARDWARE_ID(1) : 1);
  stream = driver ? driver->stream_create(PLUGIN_GPU_HARDWARE_ID(1)) : NULL;
  plugin->custom_call = write_tick;
  ferry_pjrt_executable *tick = rig_compile(ON_VECTOR CUSTOM_CALL, 0);
  ferry_pjrt_execute_options options = {.struct_size = sizeof options, .device = rig.devices[1]};
  assert_fails(rig_run(tick, &FROM_HOST(VECTOR(1)), 1, &options, NULL, 0), FERRY_NOT_FOUND,
               driver ? "on device 11:" : "on device 1:");

  ferry_outfeed *ticks = rig_outfeed(1, "ticks");
  ferry_buffer *result;
  assert_ok(rig_run(tick, &FROM_HOST(VECTOR(1, 2)), 1, &options, &result, 1));
  rig_assert_vector(result, VECTOR(1, 2));
  assert_ok(ferry_outfeed_get(ticks, NULL, 0, NULL, FERRY_FOREVER, NULL));
  if (driver != NULL) {
    driver->stream_destroy(stream);
  }
}

static int seen_launch_id;

static ferry_error *note_launch_id(int xla_ordinal, int launch_id) {
  (void)xla_ordinal;
  seen_launch_id = launch_id;
  return NULL;
}

static int launch_with_id(ferry_pjrt_executable *program, int64_t id) {
  ferry_pjrt_execute_options options = {.struct_size = sizeof options, .launch_id = id};
  assert_ok(rig_run(program, &FROM_HOST(VECTOR(1)), 1, &options, NULL, 0));
  return seen_launch_id;
}

static void the_plugin_gets_the_launch_id_or_a_fresh_one(void **state) {
  (void)state;
  plugin->custom_call = note_launch_id;
  ferry_pjrt_executable *program = rig_compile(ON_VECTOR CUSTOM_CALL, 1);
  assert_int_equal(launch_with_id(program, 42), 42);
  int fresh = launch_with_id(program, 0);
  assert_true(fresh < 0);
  assert_int_not_equal(launch_with_id(program, 0), fresh);
}

static bool is_refused(ferry_error *error) {
  return ferry_error_code(error) == FERRY_FAILED_PRECONDITION &&
         strstr(ferry_error_message(error), "forked child") != NULL;
}

static bool child_is_kept_out(void *context) {
  ferry_pjrt_executable *program = context;
  atomic_store(&plugin->calls_to_failure, 0); // It counts every call downwards.
  ferry_pjrt_client *client;
  ferry_pjrt_executable *other;
  ferry_pjrt_execution *execution;
  void *saved;
  const char *fingerprint;
  size_t bytes;
  bool all_refused =
      is_refused(ferry_pjrt_client_create(rig.plugin_path, NULL, &client)) &&
      is_refused(rig_try_compile(ON_VECTOR, 0, &other)) &&
      is_refused(ferry_pjrt_executable_serialize(program, &saved, &bytes)) &&
      is_refused(ferry_pjrt_executable_deserialize(rig.client, "", 0, &other)) &&
      is_refused(ferry_pjrt_executable_fingerprint(program, &fingerprint, &bytes)) &&
      is_refused(ferry_pjrt_execution_start(program, &FROM_HOST(VECTOR(1)), 1, NULL, &execution));
  ferry_pjrt_executable_release(program);
  return all_refused && ferry_pjrt_client_destroy(rig.client) == NULL &&
         atomic_load(&plugin->calls_to_failure) == 0;
}

static void a_forked_child_neither_hangs_nor_calls_the_plugin(void **state) {
  (void)state;
  ferry_pjrt_executable *program = rig_compile(ON_VECTOR, 0);
  assert_true(holds_in_child(child_is_kept_out, program));
  assert_ok(rig_run(program, &FROM_HOST(VECTOR(1)), 1, NULL, NULL, 0));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      standin_test(the_version_is_checked),
      standin_test(the_function_table_is_checked),
      standin_test(a_plugin_that_cannot_describe_buffers_still_runs_programs),
      standin_test(a_plugin_needs_the_ffi_and_a_known_platform),
      standin_test(settings_reach_the_plugin),
      standin_test(a_setting_may_be_a_list_and_needs_no_type),
      standin_test(the_registered_handlers_find_the_clients_devices),
      standin_test(the_plugin_gets_the_launch_id_or_a_fresh_one),
      standin_test(a_forked_child_neither_hangs_nor_calls_the_plugin),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
