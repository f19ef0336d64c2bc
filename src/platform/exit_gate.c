#include "platform/exit_gate.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/mutex.h"

#define GRACE_NS (FY_SECOND_NS / 10)

enum {
  CLOSED = 1,
  ONE_INSIDE = 2,
};

static atomic_uint gate;
static atomic_bool has_expired;

static void close_gate(void) {
  if (fy_in_forked_child || atomic_load(&has_expired)) {
    return;
  }
  int64_t deadline_ns = fy_now_ns() + GRACE_NS;
  unsigned state = atomic_fetch_or(&gate, CLOSED) | CLOSED;
  while (state != CLOSED && fy_now_ns() < deadline_ns) {
    fy_futex_wait(&gate, state, deadline_ns);
    state = atomic_load(&gate);
  }
  atomic_store(&has_expired, true);
}

bool fy_exit_gate_install(void) {
  return atexit(close_gate) == 0;
}

bool fy_exit_gate_enter(void) {
  if (atomic_fetch_add(&gate, ONE_INSIDE) & CLOSED) {
    fy_exit_gate_leave();
    return false;
  }
  return true;
}

void fy_exit_gate_leave(void) {
  if (atomic_fetch_sub(&gate, ONE_INSIDE) == (CLOSED | ONE_INSIDE)) {
    fy_futex_wake_one(&gate);
  }
}

bool fy_exit_gate_has_expired(void) {
  return atomic_load_explicit(&has_expired, memory_order_relaxed);
}
