// A run is one launch of a program, on all its devices. Four things stop a custom call from
// outside: a failure elsewhere in its run, an interrupt, a request to stop, and shutdown.
//
// XLA's run ID is the launch ID that the front end chose. A front end that does not care passes 0,
// which identifies nothing, and it may use any other ID again. A failure therefore stops each
// device only once, and a later call from a device that it has stopped belongs to a new run.
#ifndef FY_XLA_FFI_RUNS_H
#define FY_XLA_FFI_RUNS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "ferry/wait.h"

#define FY_RUN_BUCKETS 4096

// No device has this ordinal, so a failure that is recorded under it stops all of them.
#define FY_LAUNCHER_ORDINAL (-1)

// A watch is called before its call first sleeps, and then at least once a second.
typedef struct fy_wait_watch {
  void (*look)(struct fy_wait_watch *watch);
} fy_wait_watch;

// This identifies a call's run and device, and holds the process's counts of interrupts and
// failures from when the call began.
typedef struct fy_run {
  int64_t id;
  int32_t xla_ordinal;
  unsigned interrupts;
  uint64_t failures;

  // sequences.h gives the rest.
  struct ferry_xla_sequence *sequence; // It is null if no front end announced the run.
  struct fy_entry *attachment;         // The call's feed, if the run was launched with one.
  size_t device_index;                 // The device's place among the sequence's.
  unsigned stops;     // The count of requests to stop, as early in the run as it is known.
  int64_t started_ns; // When the run began, if that was after such a request.
  bool is_repeat;     // Whether the run has made this call before.

  fy_wait_watch *watch; // It is null for most calls.
} fy_run;

// Every call reads this state without a lock. Only runs.c changes it.
typedef struct fy_run_alarms {
  atomic_uint interrupts;
  atomic_uint stops;
  _Atomic int64_t stop_ns; // The time of the latest request to stop.
  atomic_bool is_shut_down;
  _Atomic uint64_t failures;
  // Each bucket counts the remembered failures whose run IDs fall in it.
  atomic_uchar filter[FY_RUN_BUCKETS];
} fy_run_alarms;

extern fy_run_alarms fy_alarms __attribute__((visibility("hidden")));

static inline atomic_uchar *fy_run_bucket(int64_t id) {
  return &fy_alarms.filter[(uint64_t)id % FY_RUN_BUCKETS];
}

static inline bool fy_run_was_interrupted(const fy_run *run) {
  return atomic_load(&fy_alarms.interrupts) != run->interrupts;
}

static inline bool fy_run_was_asked_to_stop(const fy_run *run) {
  return atomic_load(&fy_alarms.stops) != run->stops;
}

static inline void fy_run_enter(fy_run *run, int64_t id, int32_t xla_ordinal) {
  run->id = id;
  run->xla_ordinal = xla_ordinal;
  run->interrupts = atomic_load(&fy_alarms.interrupts);
  run->failures = atomic_load(&fy_alarms.failures);
  run->stops = atomic_load(&fy_alarms.stops);
}

// These are the slow paths of the two functions below.
FERRY_CHECKED ferry_error *fy_run_investigate(const fy_run *run);
// `ends_device` is false if the device goes on, so that its later calls are of the same run.
void fy_run_stop(const fy_run *run, const ferry_error *error, bool ends_device);

// Returns the reason why the call must not start, or null. It takes no lock in a calm process.
static inline FERRY_CHECKED ferry_error *fy_run_check(const fy_run *run) {
  bool is_calm = !atomic_load(&fy_alarms.is_shut_down) && !fy_run_was_interrupted(run) &&
                 !fy_run_was_asked_to_stop(run) && atomic_load(fy_run_bucket(run->id)) == 0;
  return is_calm ? NULL : fy_run_investigate(run);
}

// Returns the reason why the call must not wait, or null.
FERRY_CHECKED ferry_error *fy_run_check_wait(const fy_run *run);

// Ends the call. An `error`, which is only borrowed, stops the rest of the run. So does an
// interrupt that came during the call, since a program whose waits are all short would miss it.
static inline void fy_run_leave(const fy_run *run, const ferry_error *error) {
  if (run->id != 0 && (error != NULL || fy_run_was_interrupted(run))) {
    fy_run_stop(run, error, error != NULL);
  }
}

// Gives the cancel that every wait of a run passes to libferry. It lives as long as the process,
// and ends a wait when fy_run_check_wait fails for the waiting thread's current run. The first two
// are for the calling thread's waits, and also call its wait hook.
FERRY_CHECKED ferry_error *fy_run_cancel(ferry_cancel **out_cancel);
FERRY_CHECKED ferry_error *fy_run_cancel_for_watch(ferry_cancel **out_cancel);
FERRY_CHECKED ferry_error *fy_run_cancel_for_any_thread(ferry_cancel **out_cancel);

// Gives the address of the calling thread's current run, which is null outside a run.
const fy_run **fy_run_current(void);

// Forgets the failure of a run, and returns it, or null. The code that launches a program calls
// this before and after the run.
FERRY_CHECKED ferry_error *fy_run_forget(int64_t id);

#endif
