#include "xla/pair.h"

device_pair pair;

static int64_t new_run_id(void) {
  return rig_frame("ferry_stop_point")->run_id;
}

void pair_setup(void **state, int64_t version) {
  rig_setup(state);
  assert_ok(ferry_xla_bind_device(rig.platform, RIG_XLA_ORDINAL + 1, rig.device, RIG_ID + 1));
  pair = (device_pair){version, new_run_id()};
}

int pair_teardown(void **state) {
  assert_ok(ferry_xla_bind_device(rig.platform, RIG_XLA_ORDINAL + 1, NULL, 0));
  return rig_teardown(state);
}

frame *on(int device, frame *call) {
  call->xla_ordinal = RIG_XLA_ORDINAL + device;
  call->run_id = pair.run_id;
  frame_set_integer(call, "version", pair.version);
  frame_set_integer(call, "devices", 2);
  return call;
}

void begin_on(int device) {
  frame *call = on(device, rig_frame("ferry_is_running"));
  frame_set_integer(call, "first", 1);
  frame_add(&call->results, "pred[]", rig_memory(NULL, 1));
  assert_ok(frame_call(call));
}

void begin_run(void) {
  pair.run_id = new_run_id();
  begin_on(0);
  begin_on(1);
}
