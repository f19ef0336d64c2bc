// A few threads that help with large copies, since one core cannot fill a fast link. They start on
// first use, sleep when idle and last as long as the process.
#ifndef FY_BASE_PARALLEL_H
#define FY_BASE_PARALLEL_H

#include <stddef.h>

// Calls `run` for each part in [0, parts), and returns when all are done. The caller works too, and
// never waits for a helper to start: if the helpers are serving another caller, or could not be
// started, it does every part itself.
void fy_parallel_run(size_t parts, void (*run)(void *context, size_t part), void *context);

// How many threads share a job, the caller included: FERRY_THREADS if that is a positive number,
// or else the CPUs that the process may use, up to the few that saturate memory.
size_t fy_parallel_threads(void);

// Overrides that number, for benchmarks and tests. Zero restores the default.
void fy_parallel_set_threads(size_t threads);

// From their next job on, the helpers run on the CPUs of this NUMA node. It costs one store, so it
// can be called for each transfer. -1 changes nothing.
void fy_parallel_prefer_node(int node);

#endif
