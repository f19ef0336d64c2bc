#include "platform/exit_gate.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/signal.h"

#define GRACE_NS (FY_SECOND_NS / 10)

enum {
  CLOSED = 1,
  ONE_INSIDE = 2,
};

static atomic_uint gate;
static fy_signal emptied;
static atomic_bool has_expired;

static bool is_empty(void *context) {
  (void)context;
  return atomic_load(&gate) == CLOSED;
}

static void close_gate(void) {
  if (fy_in_forked_child || atomic_load(&has_expired)) {
    return;
  }
  atomic_fetch_or(&gate, CLOSED);
  fy_signal_sleep(&(fy_sleeper){.signal = &emptied}, 1, fy_now_ns() + GRACE_NS, is_empty, NULL);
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
    fy_signal_notify(&emptied);
  }
}

bool fy_exit_gate_has_expired(void) {
  return atomic_load_explicit(&has_expired, memory_order_relaxed);
}
