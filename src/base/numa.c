#include "base/numa.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

// The most that Linux can be built for.
enum {
  MAX_NODES = 1024,
  MAX_CPUS = 8192,
};

typedef struct cpu_mask {
  cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
} cpu_mask;

typedef struct small_file {
  char text[4096];
} small_file;

static const char *nodes_folder = "/sys/devices/system/node";

// Returns the file's text, or an empty string if the file cannot be read.
FY_PRINTF(2) static char *read_small_file(small_file *file, const char *path_format, ...) {
  char path[PATH_MAX];
  va_list arguments;
  va_start(arguments, path_format);
  vsnprintf(path, sizeof path, path_format, arguments);
  va_end(arguments);

  ssize_t length = 0;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor >= 0) {
    length = read(descriptor, file->text, sizeof file->text - 1);
    close(descriptor);
  }
  file->text[length > 0 ? length : 0] = '\0';
  return file->text;
}

fy_numa_scope fy_numa_prefer(int node) {
  int mode = MPOL_DEFAULT;
  if (node < 0 || node >= MAX_NODES || syscall(SYS_get_mempolicy, &mode, NULL, 0L, NULL, 0L) != 0 ||
      mode != MPOL_DEFAULT) {
    return (fy_numa_scope){.changed_policy = false};
  }
  unsigned long nodes[MAX_NODES / LONG_BIT] = {0};
  nodes[node / LONG_BIT] = 1UL << (node % LONG_BIT);
  // The kernel reads one bit fewer than it is told to.
  long status = syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes, MAX_NODES + 1L);
  return (fy_numa_scope){.changed_policy = status == 0};
}

void fy_numa_restore(fy_numa_scope scope) {
  if (scope.changed_policy) {
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0L);
  }
}

// The main thread stands for the process, since the calling one may be pinned to a single CPU.
static bool read_process_cpus(cpu_mask *cpus) {
  return sched_getaffinity(getpid(), sizeof *cpus, cpus->sets) == 0;
}

// The kernel's list reads like "0-15,32-47".
static void read_node_cpus(int node, cpu_mask *cpus) {
  small_file file;
  char *next = read_small_file(&file, "%s/node%d/cpulist", nodes_folder, node);
  CPU_ZERO_S(sizeof *cpus, cpus->sets);
  while (*next >= '0' && *next <= '9') {
    size_t first = strtoul(next, &next, 10);
    size_t last = *next == '-' ? strtoul(next + 1, &next, 10) : first;
    for (size_t cpu = first; cpu <= last && cpu < MAX_CPUS; cpu++) {
      CPU_SET_S(cpu, sizeof *cpus, cpus->sets);
    }
    next += *next == ',';
  }
}

static size_t count_cpus(const cpu_mask *cpus) {
  return (size_t)CPU_COUNT_S(sizeof *cpus, cpus->sets);
}

// Gives the process's CPUs, and those of them that are on the node.
static bool read_cpus_near(int node, cpu_mask *allowed, cpu_mask *near) {
  if (!read_process_cpus(allowed)) {
    return false;
  }
  read_node_cpus(node, near);
  CPU_AND_S(sizeof *near, near->sets, near->sets, allowed->sets);
  return true;
}

void fy_numa_run_near(int node) {
  cpu_mask allowed;
  cpu_mask near;
  if (read_cpus_near(node, &allowed, &near)) {
    sched_setaffinity(0, sizeof near, count_cpus(&near) > 0 ? near.sets : allowed.sets);
  }
}

size_t fy_numa_cpus_near(int node) {
  cpu_mask allowed;
  cpu_mask near;
  size_t count = read_cpus_near(node, &allowed, &near) ? count_cpus(&near) : 0;
  return count == 0 || count == count_cpus(&allowed) ? SIZE_MAX : count;
}

void fy_numa_set_nodes_folder(const char *folder) {
  nodes_folder = folder;
}

// Version 2 keeps "QUOTA PERIOD" in one file, and version 1 in two. No limit reads "max" or "-1".
static size_t group_cpus(const char *root, const char *group, bool is_version_2) {
  small_file file;
  char *next = is_version_2
                   ? read_small_file(&file, "%s/sys/fs/cgroup%s/cpu.max", root, group)
                   : read_small_file(&file, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, group);
  long long quota = strtoll(next, &next, 10);
  if (!is_version_2) {
    next = read_small_file(&file, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root, group);
  }
  long long period = strtoll(next, NULL, 10);
  return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

// Ancestors limit a group too. A container may also see its own group as the top one.
static size_t lineage_cpus(const char *root, char *group, bool is_version_2) {
  size_t cpus = SIZE_MAX;
  for (char *end = strchr(group, '\0'); end != NULL; end = strrchr(group, '/')) {
    *end = '\0';
    cpus = fy_min(cpus, group_cpus(root, group, is_version_2));
  }
  return cpus;
}

static bool has_cpu_controller(char *controllers) {
  while (controllers != NULL) {
    if (strcmp(strsep(&controllers, ","), "cpu") == 0) {
      return true;
    }
  }
  return false;
}

size_t fy_cgroup_cpus(const char *root) {
  small_file file;
  size_t cpus = SIZE_MAX;
  for (char *lines = read_small_file(&file, "%s/proc/self/cgroup", root); lines != NULL;) {
    char *fields = strsep(&lines, "\n"); // "ID:CONTROLLERS:GROUP"
    strsep(&fields, ":");
    char *controllers = strsep(&fields, ":");
    if (fields != NULL && (*controllers == '\0' || has_cpu_controller(controllers))) {
      cpus = fy_min(cpus, lineage_cpus(root, fields, *controllers == '\0'));
    }
  }
  return cpus;
}

size_t fy_usable_cpus(void) {
  cpu_mask allowed;
  if (!read_process_cpus(&allowed)) {
    return 1;
  }
  return fy_min(count_cpus(&allowed), fy_cgroup_cpus(""));
}
