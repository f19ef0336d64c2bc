// The lock for short critical sections. Zeroed memory is an unlocked mutex; it needs no teardown.
//
// It is a bare futex because feeds and the pinned pool take it for every item, and a pthread
// mutex's call and bookkeeping cost more than the work that it would guard.
#ifndef FY_BASE_MUTEX_H
#define FY_BASE_MUTEX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
  FY_MUTEX_FREE,
  FY_MUTEX_HELD,
  FY_MUTEX_CONTENDED,
};

typedef struct fy_mutex {
  atomic_uint state;
} fy_mutex;

#define FY_MUTEX_INIT                                                                              \
  { FY_MUTEX_FREE }

// Sleeps while `word` holds `expected`, at most until the monotonic `deadline_ns`. May return
// early.
void fy_futex_wait(atomic_uint *word, unsigned expected, int64_t deadline_ns);
void fy_futex_wake_one(atomic_uint *word);

void fy_lock_contended(fy_mutex *mutex);

static inline bool fy_try_lock(fy_mutex *mutex) {
  unsigned expected = FY_MUTEX_FREE;
  return atomic_compare_exchange_strong(&mutex->state, &expected, FY_MUTEX_HELD);
}

static inline void fy_lock(fy_mutex *mutex) {
  if (!fy_try_lock(mutex)) {
    fy_lock_contended(mutex);
  }
}

static inline void fy_unlock(fy_mutex *mutex) {
  if (atomic_exchange(&mutex->state, FY_MUTEX_FREE) == FY_MUTEX_CONTENDED) {
    fy_futex_wake_one(&mutex->state);
  }
}

static inline void fy_cpu_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

#endif
