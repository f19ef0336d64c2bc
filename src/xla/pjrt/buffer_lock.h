// XLA keeps a buffer's external references in a list with no lock. A borrowed buffer may be wrapped
// on one thread while another lets go of an earlier wrapper, so this orders those calls.
//
// Each buffer is locked apart from all others. Dropping a deleted buffer's last reference runs its
// owner's code, which may wrap or release another.
#ifndef FY_XLA_PJRT_BUFFER_LOCK_H
#define FY_XLA_PJRT_BUFFER_LOCK_H

#include "ferry/pjrt.h"

// The caller sets only `handle`, and keeps this until it has released the lock.
typedef struct fy_buffer_lock {
  const struct PJRT_Buffer *handle;
  struct fy_buffer_lock *next;
} fy_buffer_lock;

void fy_buffer_lock_acquire(fy_buffer_lock *lock);
void fy_buffer_lock_release(fy_buffer_lock *lock);

#endif
