#include "xla/pjrt/scheduler.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

// A job queues on each of its lanes. The thread of the first runs it once it is at every front.
typedef struct ticket {
  struct ticket *next;
  fy_job *job;
  size_t lane;
} ticket;

struct fy_job {
  void (*run)(void *context);
  void *context;
  size_t ticket_count;
  ticket tickets[];
};

typedef struct lane {
  fy_scheduler *scheduler;
  pthread_t thread;
  ticket *front;
  ticket *back;
} lane;

struct fy_scheduler {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  bool is_stopping;
  size_t job_count;
  size_t lane_count; // Those whose thread has started.
  lane lanes[];
};

static fy_job *runnable_job(const lane *self) {
  if (self->front == NULL || self->front != &self->front->job->tickets[0]) {
    return NULL;
  }
  fy_job *job = self->front->job;
  for (size_t i = 1; i < job->ticket_count; i++) {
    if (self->scheduler->lanes[job->tickets[i].lane].front != &job->tickets[i]) {
      return NULL;
    }
  }
  return job;
}

static void retire(lane *self, fy_job *job) {
  fy_scheduler *scheduler = self->scheduler;
  self->front = job->tickets[0].next;
  for (size_t i = 1; i < job->ticket_count; i++) {
    scheduler->lanes[job->tickets[i].lane].front = job->tickets[i].next;
  }
  free(job);
  scheduler->job_count--;
  pthread_cond_broadcast(&scheduler->changed);
}

static void *serve(void *context) {
  lane *self = context;
  fy_scheduler *scheduler = self->scheduler;
  pthread_setname_np(pthread_self(), "ferry-pjrt");
  pthread_mutex_lock(&scheduler->mutex);
  while (!scheduler->is_stopping) {
    fy_job *job = runnable_job(self);
    if (job == NULL) {
      pthread_cond_wait(&scheduler->changed, &scheduler->mutex);
      continue;
    }
    pthread_mutex_unlock(&scheduler->mutex);
    job->run(job->context);
    pthread_mutex_lock(&scheduler->mutex);
    retire(self, job);
  }
  pthread_mutex_unlock(&scheduler->mutex);
  return NULL;
}

// Gives an errno value. The threads block every signal, which leaves signals to the application.
static int start_threads(fy_scheduler *scheduler, size_t count) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  int failure = 0;
  while (failure == 0 && scheduler->lane_count < count) {
    lane *next = &scheduler->lanes[scheduler->lane_count];
    next->scheduler = scheduler;
    failure = pthread_create(&next->thread, NULL, serve, next);
    scheduler->lane_count += failure == 0;
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return failure;
}

ferry_error *fy_scheduler_create(size_t lane_count, fy_scheduler **out_scheduler) {
  fy_scheduler *scheduler = calloc(1, sizeof *scheduler + lane_count * sizeof(lane));
  if (scheduler == NULL) {
    return fy_out_of_memory();
  }
  pthread_mutex_init(&scheduler->mutex, NULL);
  pthread_cond_init(&scheduler->changed, NULL);
  int failure = start_threads(scheduler, lane_count);
  if (failure != 0) {
    fy_scheduler_destroy(scheduler);
    return fy_error(FERRY_RESOURCE_EXHAUSTED, "a thread could not start: %s", strerror(failure));
  }
  *out_scheduler = scheduler;
  return NULL;
}

bool fy_scheduler_drain(fy_scheduler *scheduler) {
  for (size_t i = 0; i < scheduler->lane_count; i++) {
    if (pthread_equal(scheduler->lanes[i].thread, pthread_self())) {
      return false;
    }
  }
  pthread_mutex_lock(&scheduler->mutex);
  while (scheduler->job_count > 0) {
    pthread_cond_wait(&scheduler->changed, &scheduler->mutex);
  }
  pthread_mutex_unlock(&scheduler->mutex);
  return true;
}

void fy_scheduler_destroy(fy_scheduler *scheduler) {
  if (scheduler == NULL) {
    return;
  }
  pthread_mutex_lock(&scheduler->mutex);
  scheduler->is_stopping = true;
  pthread_cond_broadcast(&scheduler->changed);
  pthread_mutex_unlock(&scheduler->mutex);
  for (size_t i = 0; i < scheduler->lane_count; i++) {
    pthread_join(scheduler->lanes[i].thread, NULL);
  }
  pthread_cond_destroy(&scheduler->changed);
  pthread_mutex_destroy(&scheduler->mutex);
  free(scheduler);
}

fy_job *fy_job_create(const size_t *lanes, size_t count, void (*run)(void *context),
                      void *context) {
  fy_job *job = malloc(sizeof *job + count * sizeof(ticket));
  if (job == NULL) {
    return NULL;
  }
  *job = (fy_job){.run = run, .context = context, .ticket_count = count};
  for (size_t i = 0; i < count; i++) {
    job->tickets[i] = (ticket){.job = job, .lane = lanes[i]};
  }
  return job;
}

void fy_scheduler_submit(fy_scheduler *scheduler, fy_job *job) {
  pthread_mutex_lock(&scheduler->mutex);
  for (size_t i = 0; i < job->ticket_count; i++) {
    lane *queue = &scheduler->lanes[job->tickets[i].lane];
    *(queue->front ? &queue->back->next : &queue->front) = &job->tickets[i];
    queue->back = &job->tickets[i];
  }
  scheduler->job_count++;
  pthread_cond_broadcast(&scheduler->changed);
  pthread_mutex_unlock(&scheduler->mutex);
}
