// The monotonic clock that deadlines and counters use.
#ifndef FY_BASE_CLOCK_H
#define FY_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define FY_SECOND_NS INT64_C(1000000000)
#define FY_NEVER INT64_MAX

static inline int64_t fy_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * FY_SECOND_NS + now.tv_nsec;
}

// The time that lies `timeout_ns` after `start_ns`. A negative timeout never runs out.
static inline int64_t fy_deadline(int64_t start_ns, int64_t timeout_ns) {
  int64_t end_ns;
  return timeout_ns < 0 || __builtin_add_overflow(start_ns, timeout_ns, &end_ns) ? FY_NEVER
                                                                                 : end_ns;
}

static inline int64_t fy_earlier(int64_t a_ns, int64_t b_ns) {
  return a_ns < b_ns ? a_ns : b_ns;
}

#endif
