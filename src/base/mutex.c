#include "base/mutex.h"

#include <linux/futex.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

// The spin lasts about as long as the longest critical section, and far less than a sleep would.
enum {
  SPINS_BEFORE_SLEEP = 100
};

void fy_futex_wait(atomic_uint *word, unsigned expected, int64_t deadline_ns) {
  struct timespec deadline = {.tv_sec = deadline_ns / FY_SECOND_NS,
                              .tv_nsec = deadline_ns % FY_SECOND_NS};
  syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
          deadline_ns == FY_NEVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

void fy_futex_wake_one(atomic_uint *word) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

void fy_lock_contended(fy_mutex *mutex) {
  for (int spin = 0; spin < SPINS_BEFORE_SLEEP; spin++) {
    fy_cpu_relax();
    if (atomic_load_explicit(&mutex->state, memory_order_relaxed) == FY_MUTEX_FREE &&
        fy_try_lock(mutex)) {
      return;
    }
  }
  while (atomic_exchange(&mutex->state, FY_MUTEX_CONTENDED) != FY_MUTEX_FREE) {
    fy_futex_wait(&mutex->state, FY_MUTEX_CONTENDED, FY_NEVER);
  }
}
