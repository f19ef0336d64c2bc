// One client of a real plugin, shared between ferry and a front end that calls the plugin itself.
#include <stddef.h>

#include <xla/ffi/api/c_api.h>

#include "pjrt/front_end.h"
#include "pjrt/programs.h"

static ferry_error *triple(void *context, ferry_call *call) {
  (void)context;
  for (size_t i = 0; i < LENGTH; i++) {
    ((int32_t *)call->results[0].data)[i] = 3 * ((const int32_t *)call->operands[0].data)[i];
  }
  return NULL;
}

static void the_front_ends_own_programs_use_feeds_and_callbacks(void **state) {
  (void)state;
  PJRT_LoadedExecutable *program = front_compile(
      PROGRAM("(%x: !vector) -> !vector {\n"
              "  %item = stablehlo.custom_call @ferry_infeed_read()" FERRY_CALL ",\n"
              "    feed = \"in\", shape = \"s32[4]\"}} : () -> !vector\n"
              "  %tripled = stablehlo.custom_call @ferry_host_callback(%item)" FERRY_CALL ",\n"
              "    function = \"triple\", operands = \"s32[4]\", results = \"s32[4]\"}}\n"
              "    : (!vector) -> !vector\n"
              "  stablehlo.custom_call @ferry_outfeed_write(%tripled)" FERRY_CALL ",\n"
              "    feed = \"out\", shape = \"s32[4]\"}} : (!vector) -> ()\n"
              "  %sum = stablehlo.add %x, %tripled : !vector\n"
              "  return %sum : !vector }"));
  ferry_function_options callback = {
      .struct_size = sizeof callback, .name = "triple", .callback = triple};
  ferry_function *function;
  assert_ok(ferry_function_register(&callback, &function));
  for (int32_t device = 0; device < 2; device++) {
    rig_put(rig_infeed((size_t)device, "in"), VECTOR(1, 2, 3, device));
    ferry_outfeed *out = rig_outfeed((size_t)device, "out");
    PJRT_Buffer *argument = front_vector((size_t)device, VECTOR(100));
    PJRT_Buffer *sum;
    assert_ok(front_run(program, (size_t)device, &argument, 1, &sum));
    front_destroy(argument);
    front_assert_vector(sum, VECTOR(103, 6, 9, 3 * device));
    int32_t written[LENGTH];
    ferry_view view = rig_view(written);
    assert_ok(ferry_outfeed_get(out, &view, 1, NULL, FERRY_FOREVER, NULL));
    assert_memory_equal(written, VECTOR(3, 6, 9, 3 * device), sizeof written);
  }
  ferry_function_unregister(function);
}

static void ferrys_executions_run_on_an_adopted_client(void **state) {
  (void)state;
  rig_put(rig_infeed(0, "in"), VECTOR(10));
  rig_put(rig_infeed(1, "in"), VECTOR(20));
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(2))};
  ferry_buffer *sums[2];
  assert_ok(rig_run(rig_compile(ADD_ITEM, 2), arguments, 2, NULL, sums, 2));
  rig_assert_vector(sums[0], VECTOR(11));
  rig_assert_vector(sums[1], VECTOR(22));
}

static void an_adopted_client_outlives_ferrys_and_can_be_adopted_again(void **state) {
  (void)state;
  PJRT_Client *handle = ferry_pjrt_client_handle(rig.client);
  assert_ptr_equal(ferry_pjrt_client_api(rig.client), api);
  PJRT_Buffer *kept = front_vector(1, VECTOR(1, 2));
  assert_ok(ferry_pjrt_client_destroy(rig.client));
  front_assert_vector(front_upload(handle, 0, PJRT_Buffer_Type_S32, VECTOR(5), LENGTH), VECTOR(5));

  ferry_pjrt_client_options options = {.struct_size = sizeof options, .manager = rig.manager};
  assert_ok(ferry_pjrt_client_adopt(api, handle, &options, &rig.client));
  rig_put(rig_infeed(1, "in"), VECTOR(10));
  PJRT_Buffer *sum;
  assert_ok(front_run(front_compile(ADD_ITEM), 1, &kept, 1, &sum));
  front_assert_vector(sum, VECTOR(11, 2));
  front_destroy(kept);
}

static void a_refused_adoption_leaves_the_client_alone(void **state) {
  (void)state;
  PJRT_Client *handle = ferry_pjrt_client_handle(rig.client);
  ferry_pjrt_client *client = NULL;
  assert_fails(ferry_pjrt_client_adopt(NULL, handle, NULL, &client), FERRY_INVALID_ARGUMENT,
               "api is null");
  assert_fails(ferry_pjrt_client_adopt(api, NULL, NULL, &client), FERRY_INVALID_ARGUMENT,
               "handle is null");
  assert_fails(ferry_pjrt_client_adopt(api, handle, NULL, &client), FERRY_FAILED_PRECONDITION,
               "adopting a PJRT client", "another manager");
  ferry_pjrt_setting setting = {.name = "preallocate"};
  ferry_pjrt_client_options options = {sizeof options, rig.manager, &setting, 1};
  assert_fails(ferry_pjrt_client_adopt(api, handle, &options, &client), FERRY_INVALID_ARGUMENT,
               "no settings", "PJRT_Client_Create");
  PJRT_Api old = *api;
  old.pjrt_api_version.minor_version = 56;
  assert_fails(ferry_pjrt_client_adopt(&old, handle, NULL, &client), FERRY_FAILED_PRECONDITION,
               "is 0.56");
  assert_null(client);

  rig_put(rig_infeed(0, "in"), VECTOR(10));
  ferry_buffer *sum;
  assert_ok(rig_run(rig_compile(ADD_ITEM, 0), &FROM_HOST(VECTOR(1)), 1, NULL, &sum, 1));
  rig_assert_vector(sum, VECTOR(11));
}

static void the_plugin_takes_the_handles_of_what_ferry_made(void **state) {
  (void)state;
  ferry_pjrt_executable *add = rig_compile(ADD, 0);
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1, 2)), FROM_HOST(VECTOR(10, 20))};
  ferry_pjrt_execute_options options = {.struct_size = sizeof options, .device = rig.devices[1]};
  ferry_buffer *sum;
  assert_ok(rig_run(add, arguments, 2, &options, &sum, 1));
  PJRT_Buffer *handle = ferry_pjrt_buffer_handle(rig.client, sum);
  PJRT_Buffer_Device_Args place = {.buffer = handle};
  CALL_PJRT(PJRT_Buffer_Device, &place);
  assert_ptr_equal(place.device, ferry_pjrt_client_device_handle(rig.client, 1));
  assert_null(ferry_pjrt_client_device_handle(rig.client, 4));

  PJRT_Buffer *twice;
  assert_ok(front_run(ferry_pjrt_executable_handle(add), 1, (PJRT_Buffer *[]){handle, handle}, 2,
                      &twice));
  front_assert_vector(twice, VECTOR(22, 44));
  rig_assert_vector(sum, VECTOR(11, 22));

  ferry_buffer *plain = rig_upload(0, VECTOR(1));
  assert_null(ferry_pjrt_buffer_handle(rig.client, plain));
  ferry_buffer_release(plain);
}

static void a_front_end_registers_handlers_of_its_own(void **state) {
  (void)state;
  front_register_handlers();
  front_register_handlers();
  ferry_pjrt_executable *counted = rig_compile(
      PROGRAM("() { stablehlo.custom_call @count_calls()" FERRY_CALL "}} : () -> ()\n return }"),
      2);
  assert_int_equal(front_counted_calls, 0);
  assert_ok(rig_run(counted, NULL, 0, NULL, NULL, 0));
  assert_int_equal(front_counted_calls, 2);

  void (*other)(void) = ferry_xla_get_handler(0)->execute;
  assert_fails(ferry_pjrt_client_register_handler(rig.client, "count_calls", other, 0),
               FERRY_ALREADY_EXISTS, "registering a handler for \"count_calls\"",
               "another handler");
  assert_fails(ferry_pjrt_client_register_handler(rig.client, "ferry_infeed_read", other, 0),
               FERRY_ALREADY_EXISTS, "ferry's own");
  assert_fails(ferry_pjrt_client_register_handler(rig.client, "other", NULL, 0),
               FERRY_INVALID_ARGUMENT, "handler is null");
  assert_ok(rig_run(counted, NULL, 0, NULL, NULL, 0));
  assert_int_equal(front_counted_calls, 4);
}

static int reported_minor;

static XLA_FFI_Error *report_version(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start != NULL) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version.minor_version = reported_minor;
  }
  return NULL;
}

static void a_handler_that_the_plugin_would_drop_is_refused(void **state) {
  (void)state;
  void (*handler)(void) = (void (*)(void))report_version;
  reported_minor = 0;
  assert_fails(ferry_pjrt_client_register_handler(rig.client, "versioned", handler, 0),
               FERRY_INVALID_ARGUMENT, "no FFI version");
  reported_minor = 1000;
  assert_fails(ferry_pjrt_client_register_handler(rig.client, "versioned", handler, 0),
               FERRY_FAILED_PRECONDITION, "reports FFI 0.1000");

  // The refusals have not used the name up.
  assert_ok(ferry_pjrt_client_register_handler(rig.client, "versioned",
                                               ferry_xla_get_handler(0)->execute, 0));
}

static void a_client_keeps_its_manager(void **state) {
  (void)state;
  assert_fails(ferry_manager_destroy(rig.manager), FERRY_FAILED_PRECONDITION, "PJRT clients");
  ferry_buffer *sum;
  ferry_pjrt_argument arguments[] = {FROM_HOST(VECTOR(1)), FROM_HOST(VECTOR(10))};
  assert_ok(rig_run(rig_compile(ADD, 0), arguments, 2, NULL, &sum, 1));
  rig_assert_vector(sum, VECTOR(11));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      adopted_test(the_front_ends_own_programs_use_feeds_and_callbacks),
      adopted_test(ferrys_executions_run_on_an_adopted_client),
      adopted_test(an_adopted_client_outlives_ferrys_and_can_be_adopted_again),
      adopted_test(a_refused_adoption_leaves_the_client_alone),
      front_test(a_handler_that_the_plugin_would_drop_is_refused),
      front_test(a_client_keeps_its_manager),
      front_test(the_plugin_takes_the_handles_of_what_ferry_made),
      front_test(a_front_end_registers_handlers_of_its_own),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
