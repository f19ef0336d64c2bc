// Runs jobs on threads of its own, in order on each device and at once on different ones.
//
// A plugin may run a program on the thread that launches it, and that thread must not be the one
// that is to feed the program.
#ifndef FY_XLA_PJRT_SCHEDULER_H
#define FY_XLA_PJRT_SCHEDULER_H

#include <stdbool.h>

#include "base/error.h"

typedef struct fy_scheduler fy_scheduler;
typedef struct fy_job fy_job;

// A lane stands for one device.
FERRY_CHECKED ferry_error *fy_scheduler_create(size_t lane_count, fy_scheduler **out_scheduler);

// Waits until every job has returned. False, at once, on a thread of the scheduler's own.
bool fy_scheduler_drain(fy_scheduler *scheduler);

// It must have been drained. Accepts null.
void fy_scheduler_destroy(fy_scheduler *scheduler);

// A job that needs one or more different lanes to itself. Null when memory runs out.
fy_job *fy_job_create(const size_t *lanes, size_t count, void (*run)(void *context), void *context);

// Takes the job.
void fy_scheduler_submit(fy_scheduler *scheduler, fy_job *job);

#endif
