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

#endif
