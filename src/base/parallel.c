#include "base/parallel.h"

#include <stdlib.h>

#include "base/fork.h"
#include "base/numa.h"
#include "base/numbers.h"
#include "base/worker.h"

enum {
  MAX_DEFAULT_THREADS = 8,
  MAX_THREADS = 64,
  MAX_NODES = 64, // Jobs for a higher node run anywhere.
};

// It lives on its caller's stack. The caller returns once every part is claimed and `helpers` is
// zero, so a helper must not touch the job after leaving it.
typedef struct parallel_job {
  struct parallel_job *next;
  void (*run)(void *context, size_t part);
  void *context;
  size_t parts;
  size_t claimed;
  atomic_size_t helpers; // Those that are in a part now.
} parallel_job;

// The helpers of one node. The mutex guards `jobs`, and each job's `next` and `claimed`.
typedef struct helper_pool {
  _Alignas(FY_CACHE_LINE) fy_mutex mutex;
  parallel_job *jobs; // Those with unclaimed parts. The first has waited longest for a helper.
  atomic_size_t wanted_helpers; // Zero while there is no such job.
  fy_signal posted;
  fy_signal left; // A job has lost its last helper.

  atomic_bool is_starting; // Whoever sets this may start helpers.
  atomic_size_t started_helpers;
  atomic_size_t numbered_helpers;
  atomic_size_t cpus; // How many the process has on this node. Zero until that is known.
} helper_pool;

// The first is for jobs with no node.
static helper_pool pools[1 + MAX_NODES];
static atomic_size_t thread_count;
static _Thread_local int preferred_node = -1;

static size_t default_threads(void) {
  const char *setting = getenv("FERRY_THREADS");
  char *end = NULL;
  long asked = setting ? strtol(setting, &end, 10) : 0;
  return asked > 0 && *end == '\0' ? (size_t)asked : fy_min(fy_usable_cpus(), MAX_DEFAULT_THREADS);
}

size_t fy_parallel_threads(void) {
  size_t threads = atomic_load(&thread_count);
  if (threads == 0) {
    threads = default_threads();
    atomic_store(&thread_count, threads);
  }
  return fy_min(threads, MAX_THREADS);
}

void fy_parallel_set_threads(size_t threads) {
  atomic_store(&thread_count, threads);
}

int fy_parallel_prefer_node(int node) {
  int previous = preferred_node;
  preferred_node = node;
  return previous;
}

static void append(helper_pool *pool, parallel_job *job) {
  parallel_job **link = &pool->jobs;
  while (*link != NULL) {
    link = &(*link)->next;
  }
  job->next = NULL;
  *link = job;
}

static void unlist(helper_pool *pool, const parallel_job *job) {
  parallel_job **link = &pool->jobs;
  while (*link != job) {
    link = &(*link)->next;
  }
  *link = job->next;
}

// Needs the mutex, and a job with a part left.
static size_t claim_part(helper_pool *pool, parallel_job *job) {
  if (job->claimed + 1 == job->parts) {
    unlist(pool, job);
    if (pool->jobs == NULL) {
      atomic_store(&pool->wanted_helpers, 0);
    }
  }
  return job->claimed++;
}

typedef struct helper {
  helper_pool *pool;
  size_t index;
  parallel_job *job; // The one whose part it has claimed, or null.
  size_t part;
} helper;

static bool is_wanted(void *context) {
  const helper *self = context;
  return self->index < atomic_load(&self->pool->wanted_helpers);
}

// Needs the mutex, and a job in the list.
static void join_neediest_job(helper *self) {
  parallel_job *neediest = self->pool->jobs;
  for (parallel_job *job = neediest->next; job != NULL; job = job->next) {
    neediest = atomic_load(&job->helpers) < atomic_load(&neediest->helpers) ? job : neediest;
  }
  unlist(self->pool, neediest);
  append(self->pool, neediest);
  atomic_fetch_add(&neediest->helpers, 1);
  self->job = neediest;
  self->part = claim_part(self->pool, neediest);
}

static void change_job(helper *self) {
  helper_pool *pool = self->pool;
  fy_lock(&pool->mutex);
  bool ends_job = false;
  if (self->job != NULL) {
    bool is_all_claimed = self->job->claimed == self->job->parts;
    ends_job = atomic_fetch_sub(&self->job->helpers, 1) == 1 && is_all_claimed;
    self->job = NULL;
  }
  if (is_wanted(self)) {
    join_neediest_job(self);
  }
  fy_unlock(&pool->mutex);
  if (ends_job) {
    fy_signal_notify(&pool->left);
  }
}

static void *help(void *context) {
  helper_pool *pool = context;
  helper self = {.pool = pool, .index = atomic_fetch_add(&pool->numbered_helpers, 1)};
  fy_numa_run_near((int)(pool - pools) - 1); // This also drops the affinity that it inherited.
  for (;;) {
    if (self.job != NULL) {
      self.job->run(self.job->context, self.part);
    } else {
      fy_signal_await(&pool->posted, is_wanted, &self);
    }
    change_job(&self);
  }
  return NULL;
}

static void start_helpers(helper_pool *pool, size_t count) {
  if (atomic_load(&pool->started_helpers) >= count || atomic_exchange(&pool->is_starting, true)) {
    return;
  }
  while (atomic_load(&pool->started_helpers) < count) {
    pthread_t thread;
    ferry_error *error = fy_thread_start("ferry-copy", help, pool, &thread);
    if (error != NULL) {
      ferry_error_destroy(error);
      break;
    }
    pthread_detach(thread);
    atomic_fetch_add(&pool->started_helpers, 1);
  }
  atomic_store(&pool->is_starting, false);
}

// A node with all of the process's CPUs, or with none, needs no helpers of its own. Any other has
// no more of them than it has CPUs, and `*helpers` is lowered to that.
static helper_pool *choose_pool(int node, size_t *helpers) {
  if (node < 0 || node >= MAX_NODES) {
    return pools;
  }
  helper_pool *pool = &pools[1 + node];
  size_t cpus = atomic_load(&pool->cpus);
  if (cpus == 0) {
    cpus = fy_numa_cpus_near(node);
    atomic_store(&pool->cpus, cpus);
  }
  *helpers = fy_min(*helpers, cpus);
  return cpus == SIZE_MAX ? pools : pool;
}

static helper_pool *prepare_pool(int node, size_t *helpers) {
  fy_fork_watch();
  helper_pool *pool = choose_pool(node, helpers);
  start_helpers(pool, *helpers);
  return pool;
}

void fy_parallel_prepare(int node) {
  size_t helpers = fy_parallel_threads() - 1;
  prepare_pool(node, &helpers);
}

static bool has_no_helper(void *context) {
  parallel_job *job = context;
  return atomic_load(&job->helpers) == 0;
}

void fy_parallel_run(size_t parts, void (*run)(void *context, size_t part), void *context) {
  size_t helpers = fy_parallel_threads() - 1;
  if (parts < 2 || helpers == 0 || fy_in_forked_child) {
    for (size_t part = 0; part < parts; part++) {
      run(context, part);
    }
    return;
  }
  helper_pool *pool = prepare_pool(preferred_node, &helpers);
  parallel_job job = {.run = run, .context = context, .parts = parts, .claimed = 1};
  fy_lock(&pool->mutex);
  append(pool, &job);
  atomic_store(&pool->wanted_helpers, helpers);
  fy_unlock(&pool->mutex);
  fy_signal_notify(&pool->posted);

  for (size_t part = 0; part < parts;) {
    run(context, part);
    fy_lock(&pool->mutex);
    part = job.claimed < parts ? claim_part(pool, &job) : parts;
    fy_unlock(&pool->mutex);
  }
  fy_signal_await(&pool->left, has_no_helper, &job);
}
