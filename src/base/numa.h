// Where this process may run and allocate, and how to stay near a device. All of it is best effort,
// and reports no error if the kernel refuses. A node of -1 means no preference.
#ifndef FY_BASE_NUMA_H
#define FY_BASE_NUMA_H

#include <stdbool.h>
#include <stddef.h>

typedef struct fy_numa_scope {
  bool changed_policy;
} fy_numa_scope;

// Until fy_numa_restore, pages that this thread faults in or pins come from `node` while it has
// free memory. A policy that is already set, by numactl or an outer scope, stays as it is.
fy_numa_scope fy_numa_prefer(int node);
void fy_numa_restore(fy_numa_scope scope);

// Moves the calling thread to the process's CPUs on `node`, or to all of them if it has none there.
void fy_numa_run_near(int node);

// How many CPUs that would leave the thread, or SIZE_MAX if it would leave all of the process's.
size_t fy_numa_cpus_near(int node);

// Replaces /sys/devices/system/node, for tests. Call it before any other thread starts.
void fy_numa_set_nodes_folder(const char *folder);

// How many CPUs the process can keep busy, given its affinity and its cgroups. At least one.
size_t fy_usable_cpus(void);

// The tightest CPU quota on the process's cgroups, rounded up, or SIZE_MAX. `root` is put before
// the paths in /proc and /sys.
size_t fy_cgroup_cpus(const char *root);

#endif
