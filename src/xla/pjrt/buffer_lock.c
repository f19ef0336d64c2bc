#include "xla/pjrt/buffer_lock.h"

#include "base/signal.h"

static fy_mutex mutex;
static fy_buffer_lock *held;
static fy_signal released;

// Gives the link to the lock on `handle`, or the end of the list. The caller holds the mutex.
static fy_buffer_lock **find(const struct PJRT_Buffer *handle) {
  fy_buffer_lock **link = &held;
  while (*link != NULL && (*link)->handle != handle) {
    link = &(*link)->next;
  }
  return link;
}

static bool try_to_acquire(void *context) {
  fy_buffer_lock *lock = context;
  fy_lock(&mutex);
  fy_buffer_lock **link = find(lock->handle);
  bool is_free = *link == NULL;
  if (is_free) {
    lock->next = NULL;
    *link = lock;
  }
  fy_unlock(&mutex);
  return is_free;
}

void fy_buffer_lock_acquire(fy_buffer_lock *lock) {
  fy_signal_await(&released, try_to_acquire, lock);
}

void fy_buffer_lock_release(fy_buffer_lock *lock) {
  fy_lock(&mutex);
  *find(lock->handle) = lock->next;
  fy_unlock(&mutex);
  fy_signal_notify(&released);
}
