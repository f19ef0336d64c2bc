// A sequence holds the launches that a front end has announced, and is the record of the one among
// them that is running. These functions find the sequence of a custom call's run.
#ifndef FY_XLA_FFI_SEQUENCES_H
#define FY_XLA_FFI_SEQUENCES_H

#include <pthread.h>

#include "base/registry.h"
#include "ferry/xla_runs.h"
#include "xla/ffi/attributes.h"
#include "xla/ffi/runs.h"

enum {
  FY_SEQUENCE_WINDOW = 64 // XLA keeps at most 32 launches in flight on a device.
};

// The owner holds the entry's use, and call sites hold references. One mutex guards all sequences.
struct ferry_xla_sequence {
  fy_entry entry;
  _Atomic int64_t run_id; // That of the run whose record this is, or 0.
  atomic_bool has_looped;

  // These are for abort_warnings.h.
  atomic_size_t waiting_calls;
  atomic_size_t warning_calls;
  _Atomic uint64_t latest_warning; // The hash of its cause.

  // These never change.
  unsigned stops; // The process's count of requests to stop, when the sequence was made.
  ferry_device **devices;
  size_t device_count;
  struct fy_held_name *names; // Sorted.
  size_t name_count;

  // The numbers of the launches that have yet to make a call, from `first` up to `end`.
  uint64_t unstarted[FY_SEQUENCE_WINDOW];
  uint64_t first;
  uint64_t end;

  uint64_t launched;
  uint64_t started;
  uint64_t ended;
  uint64_t failed;
  ferry_error *failure;        // The first that has not been taken.
  ferry_error *latest_failure; // That of a later run, if any.
  int64_t started_ns; // When the run made its first call, if that was after a request to stop.
  pthread_t launcher;
  bool has_cut_a_run;       // Whether a request to stop has failed one of its runs.
  ferry_xla_sequence *next; // In the list of those whose launches have not all ended.
  ferry_xla_sequence **link;

  // Only the launching thread uses these, during a launch.
  ferry_xla_sequence *outer;
  const fy_run *caller;
  uint64_t previous_launch;
  bool has_run_here;
};

// A call site remembers its latest run in a link, so that the next call of that run takes no lock.
// Zeroed memory is a new link. It keeps no feed alive.
typedef struct fy_run_link {
  int64_t id;
  ferry_xla_sequence *sequence;
  fy_entry *attachment;
  size_t device_index;
  unsigned stops;
  int64_t started_ns;
} fy_run_link;

void fy_run_link_refresh(fy_run_link *link, const fy_run *run, ferry_device *device,
                         const fy_attributes *attributes, bool is_write);

// Fills in what the site and the sequence know of a call's run. Call it before the run is current.
static inline void fy_run_link_join(fy_run_link *link, fy_run *run, ferry_device *device,
                                    const fy_attributes *attributes, bool is_write) {
  if (run->id == 0) {
    return;
  }
  run->is_repeat = link->id == run->id &&
                   (link->sequence == NULL ||
                    atomic_load_explicit(&link->sequence->run_id, memory_order_acquire) == run->id);
  if (!run->is_repeat) {
    fy_run_link_refresh(link, run, device, attributes, is_write);
  } else if (link->sequence != NULL &&
             !atomic_load_explicit(&link->sequence->has_looped, memory_order_relaxed)) {
    atomic_store_explicit(&link->sequence->has_looped, true, memory_order_relaxed);
  }
  run->sequence = link->sequence;
  run->attachment = link->attachment;
  run->device_index = link->device_index;
  run->stops = link->stops;
  run->started_ns = link->started_ns;
}

void fy_run_link_free(fy_run_link *link);

// Whether the `device_index` of a call that writes to `outfeed` is certainly its partition. It is
// not if the run could have been taken for a launch that has its devices in another order.
bool fy_sequence_knows_partition(const fy_run *run, const char *outfeed, size_t device_count);

// Keeps a copy of the error with which a call of the run failed, if the run has a sequence.
void fy_sequence_note_failure(const fy_run *run, const ferry_error *error);

#endif
