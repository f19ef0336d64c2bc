// A scheduler runs jobs on threads of its own. It has a lane for each device. The jobs of one lane
// run in order, and those of different lanes run at the same time.
//
// The threads are needed because a plugin may run a program on the thread that launches it, and the
// caller must stay free to feed the program.
#ifndef FY_XLA_PJRT_SCHEDULER_H
#define FY_XLA_PJRT_SCHEDULER_H

#include <stdbool.h>

#include "base/error.h"

typedef struct fy_scheduler fy_scheduler;
typedef struct fy_job fy_job;

// Starts a thread for each lane.
FERRY_CHECKED ferry_error *fy_scheduler_create(size_t lane_count, fy_scheduler **out_scheduler);

// Waits until every job has returned. On one of the scheduler's own threads it returns false at
// once.
bool fy_scheduler_drain(fy_scheduler *scheduler);

// The scheduler must have been drained. Accepts null.
void fy_scheduler_destroy(fy_scheduler *scheduler);

// Makes a job that occupies `count` different lanes, at least one. Returns null when memory runs
// out.
fy_job *fy_job_create(const size_t *lanes, size_t count, void (*run)(void *context), void *context);

// Queues the job, and frees it after it has run.
void fy_scheduler_submit(fy_scheduler *scheduler, fy_job *job);

#endif
