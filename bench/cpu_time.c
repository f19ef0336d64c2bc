#include "cpu_time.h"

#include <dirent.h>
#include <stdlib.h>

#include "base/clock.h"

static int64_t read_clock(clockid_t clock) {
  struct timespec now = {0};
  clock_gettime(clock, &now);
  return now.tv_sec * FY_SECOND_NS + now.tv_nsec;
}

// Linux's name for a thread's CPU clock, as pthread_getcpuclockid makes it.
static clockid_t clock_of_thread(unsigned long id) {
  return (clockid_t)(~id << 3 | 6);
}

// The process's clock lacks what other running threads have spent since the scheduler's last tick,
// which can be all of a short turn. Reading a thread's own clock makes the kernel add that.
static int64_t others_ns(void) {
  DIR *threads = opendir("/proc/self/task");
  if (threads != NULL) {
    for (const struct dirent *entry; (entry = readdir(threads)) != NULL;) {
      read_clock(clock_of_thread(strtoul(entry->d_name, NULL, 10)));
    }
    closedir(threads);
  }
  int64_t all_ns = read_clock(CLOCK_PROCESS_CPUTIME_ID);
  return all_ns - read_clock(CLOCK_THREAD_CPUTIME_ID);
}

cpu_meter cpu_meter_start(void) {
  int64_t others = others_ns();
  return (cpu_meter){read_clock(CLOCK_THREAD_CPUTIME_ID), others};
}

int64_t cpu_meter_stop(cpu_meter started) {
  int64_t own = read_clock(CLOCK_THREAD_CPUTIME_ID) - started.own_ns;
  return own + others_ns() - started.others_ns;
}
