#include "pjrt/standin_rig.h"

atomic_int sum_calls;
static ferry_function *registered;

int standin_teardown(void **state) {
  atomic_store(&plugin->calls_to_failure, 0);
  ferry_function_unregister(registered);
  registered = NULL;
  rig_teardown(state);
  assert_int_equal(atomic_load(&plugin->live_objects), 0);
  plugin->empty_program = NULL;
  plugin->chunk_bytes = 0;
  plugin->buffer_type = 0;
  plugin->buffer_tiles = 0;
  plugin->receives_early = false;
  plugin->has_stubs = false;
  atomic_store(&plugin->bytes_received, 0);
  atomic_store(&sum_calls, 0);
  return 0;
}

static ferry_error *sum(void *context, ferry_call *call) {
  (void)context;
  atomic_fetch_add(&sum_calls, 1);
  for (size_t result = 0; result < call->result_count; result++) {
    int32_t *values = call->results[result].data;
    for (int64_t i = 0; i < call->results[result].dims[0]; i++) {
      values[i] = (int32_t)result + 1;
      for (size_t operand = 0; operand < call->operand_count; operand++) {
        values[i] += ((const int32_t *)call->operands[operand].data)[i];
      }
    }
  }
  return NULL;
}

void register_sum(const char *name) {
  ferry_function_options options = {.struct_size = sizeof options, .name = name, .callback = sum};
  assert_null(registered);
  assert_ok(ferry_function_register(&options, &registered));
}

const ferry_channels_options *describe_call(call_channels *call, const char *function,
                                            const char *operands, const char *results,
                                            int64_t first_id) {
  *call =
      (call_channels){.site = {sizeof call->site, function, rig_shape(operands), rig_shape(results),
                               .kind = FERRY_CALL_HOST},
                      .options = {sizeof call->options, &call->site, call->ids[0], call->ids[1], 0},
                      .ids = {{first_id, first_id + 1}, {first_id + 10, first_id + 11}}};
  return &call->options;
}
