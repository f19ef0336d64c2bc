#include "base/parallel.h"

#include <stdlib.h>

#include "base/fork.h"
#include "base/numa.h"
#include "base/numbers.h"
#include "base/worker.h"

enum {
  MAX_DEFAULT_THREADS = 8,
  MAX_THREADS = 64,
};

// Whoever sets `is_taken` owns the non-atomic fields. A helper reads them only while it has claimed
// a part, and the owner does not return before every claimed part is finished.
static struct {
  atomic_bool is_taken;
  size_t started_helpers;
  void (*run)(void *context, size_t part);
  void *context;
  size_t parts;

  atomic_size_t unclaimed;
  atomic_size_t unfinished;
  atomic_size_t wanted_helpers;
  fy_signal posted;
  fy_signal finished;
} pool;

static atomic_size_t thread_count;
static atomic_int preferred_node = -1;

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

void fy_parallel_prefer_node(int node) {
  if (node >= 0) {
    atomic_store_explicit(&preferred_node, node, memory_order_relaxed);
  }
}

static void try_one_part(void) {
  size_t unclaimed = atomic_load(&pool.unclaimed);
  if (unclaimed > 0 && atomic_compare_exchange_strong(&pool.unclaimed, &unclaimed, unclaimed - 1)) {
    pool.run(pool.context, pool.parts - unclaimed);
    if (atomic_fetch_sub(&pool.unfinished, 1) == 1) {
      fy_signal_notify(&pool.finished);
    }
  }
}

static bool is_needed(void *helper_index) {
  return atomic_load(&pool.unclaimed) > 0 &&
         (size_t)helper_index < atomic_load(&pool.wanted_helpers);
}

static void *help(void *helper_index) {
  int node = -1;
  fy_numa_run_near(node); // Drops the CPU affinity that this thread inherited.
  for (;;) {
    fy_signal_await(&pool.posted, is_needed, helper_index);
    int preferred = atomic_load_explicit(&preferred_node, memory_order_relaxed);
    if (preferred != node) {
      node = preferred;
      fy_numa_run_near(node);
    }
    try_one_part();
  }
  return NULL;
}

static void start_helpers(size_t count) {
  fy_fork_watch();
  for (; pool.started_helpers < count; pool.started_helpers++) {
    pthread_t thread;
    ferry_error *error = fy_thread_start("ferry-copy", help, (void *)pool.started_helpers, &thread);
    if (error != NULL) {
      ferry_error_destroy(error);
      return;
    }
    pthread_detach(thread);
  }
}

static bool is_finished(void *unused) {
  (void)unused;
  return atomic_load(&pool.unfinished) == 0;
}

void fy_parallel_run(size_t parts, void (*run)(void *context, size_t part), void *context) {
  size_t threads = fy_min(parts, fy_parallel_threads());
  if (threads < 2 || fy_in_forked_child || atomic_exchange(&pool.is_taken, true)) {
    for (size_t part = 0; part < parts; part++) {
      run(context, part);
    }
    return;
  }
  start_helpers(threads - 1);
  pool.run = run;
  pool.context = context;
  pool.parts = parts;
  atomic_store(&pool.wanted_helpers, threads - 1);
  atomic_store(&pool.unfinished, parts);
  atomic_store(&pool.unclaimed, parts);
  fy_signal_notify(&pool.posted);

  while (atomic_load(&pool.unclaimed) > 0) {
    try_one_part();
  }
  fy_signal_await(&pool.finished, is_finished, NULL);
  atomic_store(&pool.is_taken, false);
}
