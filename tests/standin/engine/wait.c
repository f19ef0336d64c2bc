// The host's waits and polls, and the watchdog over them.
#include <stdio.h>
#include <string.h>

#include "standin/engine/state.h"

#define LONGEST_RUN_OF_NOT_READY 64

static uint64_t progress;
static uint64_t faults;
static int latest_fault;

int64_t watchdog_ns(void) {
  return (int64_t)engine.settings.watchdog_ms * MILLISECOND_NS;
}

void wait_note_progress(void) {
  progress++;
}

// A waiter must hear of a fault even if the test has cleared it by the time that waiter wakes.
void wait_note_fault(int error) {
  faults++;
  latest_fault = error;
}

static void report_deadlock(const stream *target) {
  char chain[320] = "";
  const stream *next = target;
  do {
    target = next;
    size_t used = strlen(chain);
    (void)snprintf(chain + used, sizeof chain - used, "stream %p, which waits for ",
                   stream_handle(target));
    next = schedule_prerequisite(target);
  } while (next != NULL && strlen(chain) + 1 < sizeof chain);
  const char *cause = target->head->kind == STALL           ? "a stalled kernel"
                      : target->head->kind == HOST_FUNCTION ? "a host function"
                      : target->head->kind == COPY          ? "a held copy"
                                                            : "a collective's peer";
  (void)fprintf(stderr, "stand-in driver: deadlock: %s waits for %s%s\n", self.call, chain, cause);
  misuse(OK, STANDIN_DEADLOCK, "waits for %s%s, and nothing moves", chain, cause);
}

static int run_or_block(stream *target, uint64_t sequence) {
  uint64_t faults_before = faults;
  while (engine.fault == OK && faults == faults_before && !schedule_advance(target, sequence)) {
    if (engine.exiting) {
      return DEINITIALIZED;
    }
    uint64_t progress_before = progress;
    if (!block_until(now_ns() + watchdog_ns()) && progress == progress_before) {
      report_deadlock(target);
      schedule_fault(LAUNCH_TIMEOUT);
    }
  }
  return faults != faults_before ? latest_fault : engine.fault;
}

int wait_until_done(stream *target, uint64_t sequence) {
  int status = run_or_block(target, sequence);
  tsan_acquire(target);
  return status;
}

static int tell_host(const mark *point) {
  order_observe(point);
  tsan_acquire(point->recorded ? (const void *)point : point->owner);
  report_log(STANDIN_WAIT_ENDED, point->owner, NULL);
  return OK;
}

int wait_for_mark(const mark *point) {
  int status = run_or_block(point->owner, point->sequence);
  return status != OK ? status : tell_host(point);
}

int wait_for_stream(stream *target) {
  mark *end = mark_new(target);
  int status = wait_for_mark(end);
  mark_release(end);
  return status;
}

// `patience` counts down the polls that are left before the work is run for the poller.
int wait_poll(const mark *point, unsigned *patience) {
  if (point->owner->done < point->sequence) {
    if (*patience == 0) {
      *patience = 2 + (unsigned)random_below(LONGEST_RUN_OF_NOT_READY);
    }
    if (--*patience > 0 || !schedule_advance(point->owner, point->sequence)) {
      return NOT_READY;
    }
  }
  return tell_host(point);
}

// Blocks wherever a wait for the whole device would, yet leaves all other work as late as it was.
int wait_for_long_work(int device) {
  int status = OK;
  for (size_t slot = 0; status == OK && slot < engine.slots; slot++) {
    stream *other = engine.streams[slot];
    if (context_are_peers(device, context_device(other->context))) {
      status = run_or_block(other, other->last_stall);
      status = status != OK ? status : run_or_block(other, other->last_receive);
      status = status != OK ? status : run_or_block(other, other->last_host_function);
    }
  }
  return status;
}

// Only a wait that the vendor has promised orders anything.
int wait_for_device(int device, bool promised) {
  int status = OK;
  for (size_t slot = 0; status == OK && slot < engine.slots; slot++) {
    stream *other = engine.streams[slot];
    if (context_device(other->context) != device) {
      continue;
    }
    if (other->seen < other->queued) {
      status = promised ? wait_for_stream(other) : wait_until_done(other, other->queued);
    } else if (promised) {
      tsan_acquire(other); // It may be another thread that saw the work end.
    }
  }
  return status;
}
