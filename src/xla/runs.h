// What can stop a call from outside: a failure elsewhere in its run, an interrupt, or shutdown.
//
// XLA's run ID is the launch ID that the front end chose. So 0, which is what a front end passes
// when it does not care, identifies nothing, and any other may be used again. A failure therefore
// stops each device once: a later call from a device that it has stopped belongs to a new run.
#ifndef FY_XLA_RUNS_H
#define FY_XLA_RUNS_H

#include <stdint.h>

#include "base/clock.h"
#include "base/error.h"

// How often a wait looks up, since a signal handler can set a flag but cannot wake a ferry wait.
#define FY_RUN_CHECK_NS (FY_SECOND_NS / 10)

// One call's place in a run, and the state of the world when it began.
typedef struct fy_run {
  int64_t id;
  int32_t xla_ordinal;
  unsigned interrupts;
  uint64_t failures;
} fy_run;

fy_run fy_run_enter(int64_t id, int32_t xla_ordinal);

// Why the call must not start or go on waiting, or null. Takes no lock unless a run has failed.
FERRY_CHECKED ferry_error *fy_run_check(const fy_run *run);

// Ends the call. An `error`, which is only borrowed, stops the rest of the run. So does an
// interrupt that came during the call, since a program whose waits are all short would miss it.
void fy_run_leave(const fy_run *run, const ferry_error *error);

// For a launcher, before and after a run. Gives the failure that stopped it, or null.
FERRY_CHECKED ferry_error *fy_run_forget(int64_t id);

#endif
