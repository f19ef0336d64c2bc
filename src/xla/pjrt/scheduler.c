#include "xla/pjrt/scheduler.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/worker.h"

// A job posts one of these to each of its lanes. The last lane to reach its task runs the job, and
// the others wait in theirs until the job has ended.
typedef struct lane_task {
  fy_task task;
  fy_job *job;
  size_t lane;
} lane_task;

struct fy_job {
  void (*run)(void *context);
  void *context;
  fy_scheduler *scheduler;
  atomic_size_t references; // Each task holds one.
  atomic_size_t arrivals;
  atomic_bool has_ended;
  fy_signal ended;
  size_t task_count;
  lane_task tasks[];
};

struct fy_scheduler {
  // Jobs are posted under this lock, so that all lanes get them in the same order. Otherwise two
  // jobs could each hold a lane that the other waits for.
  fy_mutex mutex;
  atomic_size_t job_count;
  fy_signal job_ended;
  size_t lane_count;
  fy_worker *lanes[];
};

static bool has_ended(void *context) {
  fy_job *job = context;
  return atomic_load(&job->has_ended);
}

static void arrive(fy_task *task) {
  fy_job *job = FY_CONTAINER_OF(task, lane_task, task)->job;
  if (atomic_fetch_add(&job->arrivals, 1) + 1 == job->task_count) {
    job->run(job->context);
    atomic_store(&job->has_ended, true);
    fy_signal_notify(&job->ended);
    atomic_fetch_sub(&job->scheduler->job_count, 1);
    fy_signal_notify(&job->scheduler->job_ended);
  } else {
    fy_signal_await(&job->ended, has_ended, job);
  }
  if (atomic_fetch_sub(&job->references, 1) == 1) {
    free(job);
  }
}

ferry_error *fy_scheduler_create(size_t lane_count, fy_scheduler **out_scheduler) {
  fy_scheduler *scheduler = calloc(1, sizeof *scheduler + lane_count * sizeof(fy_worker *));
  if (scheduler == NULL) {
    return fy_out_of_memory();
  }
  for (; scheduler->lane_count < lane_count; scheduler->lane_count++) {
    ferry_error *error = fy_worker_create("ferry-pjrt", &scheduler->lanes[scheduler->lane_count]);
    if (error != NULL) {
      fy_scheduler_destroy(scheduler);
      return error;
    }
  }
  *out_scheduler = scheduler;
  return NULL;
}

static bool is_idle(void *context) {
  fy_scheduler *scheduler = context;
  return atomic_load(&scheduler->job_count) == 0;
}

bool fy_scheduler_drain(fy_scheduler *scheduler) {
  for (size_t i = 0; i < scheduler->lane_count; i++) {
    if (scheduler->lanes[i] == fy_worker_current()) {
      return false;
    }
  }
  fy_signal_await(&scheduler->job_ended, is_idle, scheduler);
  return true;
}

void fy_scheduler_destroy(fy_scheduler *scheduler) {
  for (size_t i = 0; scheduler != NULL && i < scheduler->lane_count; i++) {
    fy_worker_destroy(scheduler->lanes[i]);
  }
  free(scheduler);
}

fy_job *fy_job_create(const size_t *lanes, size_t count, void (*run)(void *context),
                      void *context) {
  fy_job *job = malloc(sizeof *job + count * sizeof(lane_task));
  if (job == NULL) {
    return NULL;
  }
  *job = (fy_job){.run = run, .context = context, .references = count, .task_count = count};
  for (size_t i = 0; i < count; i++) {
    job->tasks[i] = (lane_task){.task.run = arrive, .job = job, .lane = lanes[i]};
  }
  return job;
}

void fy_scheduler_submit(fy_scheduler *scheduler, fy_job *job) {
  job->scheduler = scheduler;
  atomic_fetch_add(&scheduler->job_count, 1);
  size_t count = job->task_count; // The job may be freed as soon as its last task is posted.
  fy_lock(&scheduler->mutex);
  for (size_t i = 0; i < count; i++) {
    fy_worker_post(scheduler->lanes[job->tasks[i].lane], &job->tasks[i].task);
  }
  fy_unlock(&scheduler->mutex);
}
