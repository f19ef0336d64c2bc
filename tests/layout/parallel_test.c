#include "base/parallel.h"

#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numa.h"
#include "base/numbers.h"
#include "base/worker.h"
#include "support/check.h"

enum {
  MAX_PARTS = 40
};

typedef struct tally {
  pthread_t caller;
  int runs[MAX_PARTS];
  atomic_int helped;
} tally;

static void count_run(void *context, size_t part) {
  tally *counts = context;
  counts->runs[part]++;
  counts->helped += !pthread_equal(pthread_self(), counts->caller);
}

// Returns how many parts helpers ran, or -1 unless each part ran exactly once.
static int run_job(size_t parts) {
  tally counts = {.caller = pthread_self()};
  fy_parallel_run(parts, count_run, &counts);
  for (size_t part = 0; part < MAX_PARTS; part++) {
    if (counts.runs[part] != (part < parts)) {
      return -1;
    }
  }
  return counts.helped;
}

// It must come first, since helpers never end. No address space holds a stack of this size.
static void the_caller_does_the_work_if_threads_cannot_start(void **state) {
  (void)state;
  pthread_attr_t usual;
  pthread_attr_t impossible;
  assert_int_equal(pthread_getattr_default_np(&usual), 0);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, SIZE_MAX / 4 + 1);
  assert_int_equal(pthread_setattr_default_np(&impossible), 0);
  fy_parallel_set_threads(4);
  int helped = run_job(MAX_PARTS);
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  pthread_attr_destroy(&impossible);
  assert_int_equal(helped, 0);
}

static void meet(void *barrier, size_t part) {
  (void)part;
  pthread_barrier_wait(barrier);
}

// Ends only if `threads` parts run at once.
static void run_meeting(unsigned threads, void (*run)(void *barrier, size_t part)) {
  pthread_barrier_t barrier;
  assert_int_equal(pthread_barrier_init(&barrier, NULL, threads), 0);
  fy_parallel_set_threads(threads);
  fy_parallel_run(threads, run, &barrier);
  pthread_barrier_destroy(&barrier);
}

static atomic_int unhelped_jobs;

static void call_while_all_are_busy(void *barrier, size_t part) {
  meet(barrier, part);
  unhelped_jobs += run_job(MAX_PARTS) == 0;
  meet(barrier, part);
}

static void a_second_caller_does_not_wait_for_the_first(void **state) {
  (void)state;
  run_meeting(4, call_while_all_are_busy);
  assert_int_equal(unhelped_jobs, 4);
}

static void one_thread_means_no_help(void **state) {
  (void)state;
  run_meeting(2, meet);
  fy_parallel_set_threads(1);
  assert_int_equal(run_job(MAX_PARTS), 0);
}

static void *run_many_jobs(void *failures) {
  for (size_t round = 0; round < 2000; round++) {
    *(atomic_int *)failures += run_job(round % MAX_PARTS) < 0;
  }
  return NULL;
}

static void every_part_runs_once_among_racing_callers(void **state) {
  (void)state;
  atomic_int failures = 0;
  pthread_t callers[3];
  fy_parallel_set_threads(3);
  for (size_t i = 0; i < FY_COUNT_OF(callers); i++) {
    assert_ok(fy_thread_start("caller", run_many_jobs, &failures, &callers[i]));
  }
  for (size_t i = 0; i < FY_COUNT_OF(callers); i++) {
    pthread_join(callers[i], NULL);
  }
  assert_int_equal(failures, 0);
}

// A job whose parts each last until the test ends them, so that it can move one thread at a time.
typedef struct held_job {
  pthread_t caller;
  atomic_int helpers;
  atomic_bool is_over;
  sem_t caller_may_leave;
  sem_t helper_may_leave;
} held_job;

static sem_t part_began;
static _Thread_local bool is_caller;

static void await_post(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0) {
  }
}

static void hold_part(void *context, size_t part) {
  (void)part;
  held_job *job = context;
  if (!job->is_over) {
    job->helpers += !is_caller;
    sem_post(&part_began);
    await_post(is_caller ? &job->caller_may_leave : &job->helper_may_leave);
    job->helpers -= !is_caller;
  }
}

static void *call_held_job(void *job) {
  is_caller = true;
  fy_parallel_run(1000, hold_part, job);
  return NULL;
}

// Returns once its caller and the `idle_helpers` are each in a part.
static void start_held_job(held_job *job, int idle_helpers) {
  sem_init(&job->caller_may_leave, 0, 0);
  sem_init(&job->helper_may_leave, 0, 0);
  assert_ok(fy_thread_start("caller", call_held_job, job, &job->caller));
  for (int i = 0; i <= idle_helpers; i++) {
    await_post(&part_began);
  }
}

// Ends one helper's part, and returns once it has begun another.
static void move_helper(held_job *job) {
  sem_post(&job->helper_may_leave);
  await_post(&part_began);
}

static void end_held_jobs(held_job *jobs, size_t count) {
  for (size_t i = 0; i < count; i++) {
    jobs[i].is_over = true;
  }
  for (size_t i = 0; i < count; i++) {
    sem_post(&jobs[i].caller_may_leave);
    for (int helpers = jobs[i].helpers; helpers > 0; helpers--) {
      sem_post(&jobs[i].helper_may_leave);
    }
    pthread_join(jobs[i].caller, NULL);
  }
}

static void two_jobs_get_half_of_the_helpers_each(void **state) {
  (void)state;
  held_job jobs[2] = {0};
  fy_parallel_set_threads(5);
  start_held_job(&jobs[0], 4);
  start_held_job(&jobs[1], 0);
  int shares[8];
  for (size_t i = 0; i < FY_COUNT_OF(shares); i++) {
    move_helper(&jobs[i % 3 == 2 && jobs[1].helpers > 0]);
    shares[i] = jobs[1].helpers;
  }
  end_held_jobs(jobs, 2);
  assert_memory_equal(shares, ((const int[]){1, 2, 2, 2, 2, 2, 2, 2}), sizeof shares);
}

static void jobs_take_turns_with_too_few_helpers(void **state) {
  (void)state;
  held_job jobs[3] = {0};
  fy_parallel_set_threads(2);
  for (size_t i = 0; i < FY_COUNT_OF(jobs); i++) {
    start_held_job(&jobs[i], i == 0);
  }
  int turns[3] = {0};
  for (int move = 0; move < 12; move++) {
    move_helper(&jobs[jobs[1].helpers + 2 * jobs[2].helpers]);
    turns[jobs[1].helpers + 2 * jobs[2].helpers]++;
  }
  end_held_jobs(jobs, 3);
  assert_memory_equal(turns, ((const int[]){4, 4, 4}), sizeof turns);
}

// One of two callers that run at once, each for a made-up node with a single CPU.
typedef struct node_job {
  int node;
  size_t cpu;
  char folder[64];
  char file[96];
  pthread_t caller;
  pthread_barrier_t *all_at_work;
  cpu_set_t helper_cpus;
} node_job;

static char nodes_folder[] = "nodes-XXXXXX";

static void note_helper_cpus(void *context, size_t part) {
  node_job *job = context;
  meet(job->all_at_work, part);
  if (!is_caller) {
    sched_getaffinity(0, sizeof job->helper_cpus, &job->helper_cpus);
  }
}

static void *call_for_node(void *context) {
  node_job *job = context;
  is_caller = true;
  fy_parallel_prefer_node(job->node);
  fy_parallel_run(2, note_helper_cpus, job);
  return NULL;
}

static void describe_node(node_job *job) {
  snprintf(job->folder, sizeof job->folder, "%s/node%d", nodes_folder, job->node);
  snprintf(job->file, sizeof job->file, "%s/cpulist", job->folder);
  assert_int_equal(mkdir(job->folder, 0700), 0);
  FILE *file = fopen(job->file, "w");
  assert_non_null(file);
  fprintf(file, "%zu\n", job->cpu);
  fclose(file);
}

static void each_node_has_helpers_on_its_own_cpus(void **state) {
  (void)state;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) {
    print_message("two nodes need two CPUs\n");
    skip();
  }
  pthread_barrier_t all_at_work;
  assert_int_equal(pthread_barrier_init(&all_at_work, NULL, 4), 0);
  fy_parallel_set_threads(2);
  node_job jobs[2];
  for (size_t i = 0, cpu = 0; i < 2; i++, cpu++) {
    while (!CPU_ISSET(cpu, &allowed)) {
      cpu++;
    }
    jobs[i] = (node_job){.node = (int)i + 1, .cpu = cpu, .all_at_work = &all_at_work};
    describe_node(&jobs[i]);
    assert_ok(fy_thread_start("caller", call_for_node, &jobs[i], &jobs[i].caller));
  }
  for (size_t i = 0; i < 2; i++) {
    pthread_join(jobs[i].caller, NULL);
    remove(jobs[i].file);
    remove(jobs[i].folder);
    assert_int_equal(CPU_COUNT(&jobs[i].helper_cpus), 1);
    assert_true(CPU_ISSET(jobs[i].cpu, &jobs[i].helper_cpus));
  }
  pthread_barrier_destroy(&all_at_work);
  assert_int_equal(fy_numa_cpus_near(1), SIZE_MAX);
}

static void a_forked_child_works_alone(void **state) {
  (void)state;
  run_meeting(2, meet);
  pid_t child = fork();
  if (child == 0) {
    fy_parallel_set_threads(8);
    _exit(run_job(MAX_PARTS) != 0);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static size_t threads_given(const char *setting) {
  setenv("FERRY_THREADS", setting, 1);
  fy_parallel_set_threads(0);
  return fy_parallel_threads();
}

static void the_environment_sets_the_thread_count(void **state) {
  (void)state;
  assert_int_equal(threads_given("1"), 1);
  assert_int_equal(threads_given("11"), 11);
  assert_int_equal(threads_given("99999999999999999999"), 64);
  const char *const ignored[] = {"", "0", "-3", "11x", "many"};
  for (size_t i = 0; i < FY_COUNT_OF(ignored); i++) {
    assert_int_equal(threads_given(ignored[i]), fy_min(fy_usable_cpus(), 8));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_caller_does_the_work_if_threads_cannot_start),
      cmocka_unit_test(a_second_caller_does_not_wait_for_the_first),
      cmocka_unit_test(one_thread_means_no_help),
      cmocka_unit_test(every_part_runs_once_among_racing_callers),
      cmocka_unit_test(two_jobs_get_half_of_the_helpers_each),
      cmocka_unit_test(jobs_take_turns_with_too_few_helpers),
      cmocka_unit_test(each_node_has_helpers_on_its_own_cpus),
      cmocka_unit_test(a_forked_child_works_alone),
      cmocka_unit_test(the_environment_sets_the_thread_count),
  };
  if (mkdtemp(nodes_folder) == NULL) {
    return EXIT_FAILURE;
  }
  fy_numa_set_nodes_folder(nodes_folder);
  sem_init(&part_began, 0, 0);
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  remove(nodes_folder);
  return failures;
}
