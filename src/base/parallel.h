// A few threads that help with large copies, since one core cannot fill a fast link. They start
// when first needed, sleep when idle and last as long as the process.
//
// Each NUMA node that a caller asks for has helpers of its own, which stay on its CPUs. After each
// part a helper joins the job that has the fewest helpers, and jobs with equally few take turns.
#ifndef FY_BASE_PARALLEL_H
#define FY_BASE_PARALLEL_H

#include <stddef.h>

// Calls `run` for each part in [0, parts), and returns when all are done. The caller works too, and
// never waits for a helper to start: if none is free, or could be started, it does every part
// itself. Helpers change jobs only between parts, so a part should be short.
void fy_parallel_run(size_t parts, void (*run)(void *context, size_t part), void *context);

// Starts the helpers for a NUMA node, or for -1, ahead of need.
void fy_parallel_prepare(int node);

// How many threads share a job, the caller included: FERRY_THREADS if that is a positive number,
// or else the CPUs that the process may use, up to the few that saturate memory.
size_t fy_parallel_threads(void);

// Overrides that number, for benchmarks and tests. Zero restores the default.
void fy_parallel_set_threads(size_t threads);

// The calling thread's next jobs go to the helpers on this NUMA node, or with -1 to those that run
// anywhere. Returns the previous choice, for the caller to restore.
int fy_parallel_prefer_node(int node);

#endif
