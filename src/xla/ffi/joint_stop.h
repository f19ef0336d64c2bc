// Stops the devices of a run together. A device that failed alone would leave the others waiting in
// a collective, until XLA aborted the process.
//
// So a call that has the attribute `devices` puts its failure off. The run is then stopping: its
// calls do nothing and give zeros, and each device goes on to the same stop point, where all fail.
// Where that cannot be relied on, a call has `awaited`, and abort_warnings.h warns of its failure.
// docs/custom-calls-meshes.md has the contract, and stop_points.c the targets.
#ifndef FY_XLA_FFI_JOINT_STOP_H
#define FY_XLA_FFI_JOINT_STOP_H

#include "xla/ffi/call.h"
#include "xla/ffi/open_joins.h"

// The attributes that every call on a feed or a function accepts for this.
#define FY_JOINT_ATTRIBUTES "devices", "meets", "awaited"

FERRY_CHECKED ferry_error *fy_joint_options_read(fy_joint_options *options,
                                                 const fy_attributes *attributes);

// A run without an ID cannot be told from others, so its calls fail at once.
static inline bool fy_is_joint(const fy_call *call) {
  return call->joint.device_count > 0 && call->run.id != 0;
}

// Whether other devices may come to wait for the call's device.
static inline bool fy_is_awaited(const fy_call *call) {
  return call->joint.is_awaited || call->joint.device_count > 0;
}

// These surround each call of a joint run that is not a stop point.
void fy_joint_enter_call(const fy_call *call);
void fy_joint_leave_call(const fy_call *call);

FERRY_CHECKED ferry_error *fy_joint_put_off_slowly(const fy_call *call, ferry_error *outcome);

// Takes the outcome of a call, and returns it unless the run will fail with it later. In that case
// the call must zero its results.
static inline FERRY_CHECKED ferry_error *fy_joint_put_off(const fy_call *call,
                                                          ferry_error *outcome) {
  return outcome != NULL && fy_is_joint(call) ? fy_joint_put_off_slowly(call, outcome) : outcome;
}

// Says that the device is failing here and now, so that the others do not wait for it.
void fy_joint_drop_out(const fy_call *call, const ferry_error *error);

// Whether a failure of the run has been put off. A device's first question also says that it has
// begun. A later one takes no lock in a calm process, and its answer may cut a loop short.
bool fy_joint_is_stopping(const fy_call *call, bool is_first);

// A call site's place in its program, and what it remembers of its last pass, so that the next in
// the same run takes no lock. The site sets `point`, and starts the rest as zeros.
typedef struct fy_point_link {
  size_t point;
  int64_t run_id;
  int32_t xla_ordinal;
  uint64_t departures;
  struct fy_joint_run *run;
  struct fy_point_track *track;
} fy_point_link;

// Takes the device past a place in the program, where it has chosen `*value`. In a stopping run the
// value becomes that of the device that was furthest on. If none had got this far, the value is
// zero and
// `*out_is_new_ground` is true.
FERRY_CHECKED ferry_error *fy_joint_pass(const fy_call *call, fy_point_link *link, int32_t *value,
                                         bool *out_is_new_ground);

// A write that all of a run's devices make, each of its own shard.
typedef struct fy_joint_write {
  uint64_t number; // Its place among the run's.
  // The run is stopping, but for a cause that comes later in the program. So the message is sound,
  // and a device that is behind must still send its share.
  bool is_owed;
} fy_joint_write;

FERRY_CHECKED ferry_error *fy_joint_count_write(const fy_call *call, fy_joint_write *out_write);

// These surround the writing of a part of that write's message, as in open_joins.h. A message that
// still lacks a part when its run ends is dropped.
FERRY_CHECKED ferry_error *fy_joint_enter_join(const fy_call *call, fy_joint_write write,
                                               const fy_shards *shards, fy_open_join **out_entry);
void fy_joint_leave_join(const fy_call *call, fy_open_join *entry, bool has_written);

// Ends the device's part in the run. It waits for the others, and returns the run's failure if any.
FERRY_CHECKED ferry_error *fy_joint_finish(const fy_call *call);

#endif
