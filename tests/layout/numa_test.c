#include "base/numa.h"

#include <ftw.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/worker.h"
#include "support/check.h"

static void write_file(const char *root, const char *name, const char *text) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", root, name);
  for (char *slash = path + strlen(root); slash != NULL; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, 0700);
    *slash = '/';
  }
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status;
  (void)kind;
  (void)walk;
  return remove(path);
}

static void the_tightest_cgroup_quota_counts(void **state) {
  (void)state;
  char root[] = "cgroups-XXXXXX";
  assert_non_null(mkdtemp(root));
  assert_int_equal(fy_cgroup_cpus(root), SIZE_MAX);

  write_file(root, "proc/self/cgroup", "0::/pod/job\n");
  write_file(root, "sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  assert_int_equal(fy_cgroup_cpus(root), SIZE_MAX);
  write_file(root, "sys/fs/cgroup/pod/job/cpu.max", "600000 100000\n");
  assert_int_equal(fy_cgroup_cpus(root), 6);
  write_file(root, "sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  assert_int_equal(fy_cgroup_cpus(root), 3);

  write_file(root, "proc/self/cgroup", "3:cpuset:/pod\nnonsense\n2:cpuacct,cpu:/docker/hidden\n");
  write_file(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write_file(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  assert_int_equal(fy_cgroup_cpus(root), SIZE_MAX);
  write_file(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  assert_int_equal(fy_cgroup_cpus(root), 1);
  assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void pin_to_current_cpu(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET((size_t)sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

static void affinity_limits_the_usable_cpus(void **state) {
  (void)state;
  cpu_set_t all;
  assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
  pin_to_current_cpu();
  size_t usable = fy_usable_cpus();
  sched_setaffinity(0, sizeof all, &all);
  assert_int_equal(usable, 1);
}

static void *run_near_missing_node(void *cpus) {
  pin_to_current_cpu();
  fy_numa_run_near(INT_MAX);
  sched_getaffinity(0, sizeof(cpu_set_t), cpus);
  return NULL;
}

static void a_missing_node_means_all_of_the_process_cpus(void **state) {
  (void)state;
  cpu_set_t all;
  cpu_set_t got;
  pthread_t thread;
  assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
  assert_ok(fy_thread_start("near", run_near_missing_node, &got, &thread));
  pthread_join(thread, NULL);
  assert_true(CPU_EQUAL(&all, &got));
}

static int memory_policy(void) {
  int mode = -1;
  syscall(SYS_get_mempolicy, &mode, NULL, 0L, NULL, 0L);
  return mode;
}

static void a_preference_lasts_for_its_outermost_scope(void **state) {
  (void)state;
  unsigned node = 0;
  if (memory_policy() != MPOL_DEFAULT || syscall(SYS_getcpu, NULL, &node, NULL) != 0) {
    print_message("memory policies are forbidden here, or one is already set\n");
    skip();
  }
  assert_false(fy_numa_prefer(-1).changed_policy);
  assert_false(fy_numa_prefer(1023).changed_policy);
  assert_false(fy_numa_prefer(INT_MAX).changed_policy);

  fy_numa_scope outer = fy_numa_prefer((int)node);
  fy_numa_restore(fy_numa_prefer((int)node));
  assert_int_equal(memory_policy(), MPOL_PREFERRED);
  fy_numa_restore(outer);
  assert_int_equal(memory_policy(), MPOL_DEFAULT);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_tightest_cgroup_quota_counts),
      cmocka_unit_test(affinity_limits_the_usable_cpus),
      cmocka_unit_test(a_missing_node_means_all_of_the_process_cpus),
      cmocka_unit_test(a_preference_lasts_for_its_outermost_scope),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
