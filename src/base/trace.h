// Named ranges for a profiler's timeline. With no hooks installed each costs one load.
#ifndef FY_BASE_TRACE_H
#define FY_BASE_TRACE_H

#include <stdatomic.h>
#include <stddef.h>

typedef struct fy_trace_hooks {
  void (*push)(const char *name);
  void (*pop)(void);
} fy_trace_hooks;

// Null while tracing is off. The hooks must live as long as the process.
extern _Atomic(const fy_trace_hooks *) fy_tracer;

// Pass the result to fy_trace_end on the same thread, so that a range stays balanced even if
// tracing starts in the middle of it.
static inline const fy_trace_hooks *fy_trace_begin(const char *name) {
  const fy_trace_hooks *hooks = atomic_load_explicit(&fy_tracer, memory_order_acquire);
  if (hooks != NULL) {
    hooks->push(name);
  }
  return hooks;
}

static inline void fy_trace_end(const fy_trace_hooks *hooks) {
  if (hooks != NULL) {
    hooks->pop();
  }
}

#endif
