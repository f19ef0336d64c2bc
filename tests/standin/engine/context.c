// Primary contexts, and each thread's stack of current ones. HIP's current device is a stack that
// always holds one.
#include "standin/engine/state.h"

static char handles[MAX_CONTEXTS];
static size_t retains[MAX_DEVICES];
static bool peers[MAX_DEVICES][MAX_DEVICES];

void *context_handle(int device) {
  return device == NO_CONTEXT ? NULL : &handles[device];
}

int context_current(void) {
  return self.depth > 0 ? self.contexts[self.depth - 1] : NO_CONTEXT;
}

int context_device(int context) {
  if (green_is_context(context)) {
    return green_device(context);
  }
  return context == FOREIGN_CONTEXT ? 0 : context;
}

int context_from_control(int device) {
  if (device == STANDIN_NO_CONTEXT) {
    return is_hip() ? 0 : NO_CONTEXT;
  }
  if (device == STANDIN_FOREIGN_CONTEXT) {
    return is_hip() ? device_count() - 1 : FOREIGN_CONTEXT;
  }
  if (device_check(device) != OK) {
    die("%s: there is no device %d", self.call, device);
  }
  return device;
}

void context_start_thread(int context) {
  self.original_context = context;
  self.contexts[0] = context;
  self.capture_mode = STANDIN_CAPTURE_GLOBAL;
  self.depth = context != NO_CONTEXT;
}

void context_check_restored(void) {
  if (context_current() != self.original_context ||
      self.depth != (self.original_context != NO_CONTEXT)) {
    misuse(OK, STANDIN_NOT_RESTORED, "the thread is in context %d at depth %zu, and began in %d",
           context_current(), self.depth, self.original_context);
  }
  if (self.capture_mode != STANDIN_CAPTURE_GLOBAL) {
    misuse(OK, STANDIN_NOT_RESTORED, "the thread is left in capture mode %d", self.capture_mode);
  }
}

// The caller is taken to hold a context that it has made current or has objects in.
static bool is_alive(int context) {
  if (green_is_context(context)) {
    return green_is_alive(context);
  }
  return is_hip() || context == FOREIGN_CONTEXT || context_is_active(context) ||
         context == self.original_context;
}

// A driver that has shut down has no contexts, so no caller can have the wrong one.
static bool has_contexts(void) {
  return engine.fault != DEINITIALIZED;
}

static int require_any(void) {
  int current = context_current();
  if (!has_contexts()) {
    return OK;
  }
  if (current == NO_CONTEXT) {
    return misuse(INVALID_CONTEXT, STANDIN_WRONG_CONTEXT, "no context is current");
  }
  if (!is_alive(current)) {
    return misuse(CONTEXT_IS_DESTROYED, STANDIN_WRONG_CONTEXT,
                  "context %d is current but not retained", current);
  }
  return OK;
}

int context_require_own(void) {
  if (has_contexts() && context_current() == FOREIGN_CONTEXT) {
    return misuse(INVALID_CONTEXT, STANDIN_WRONG_CONTEXT, "somebody else's context is current");
  }
  return require_any();
}

// A green context's streams also take work while its device's primary context is current, and the
// other way round.
static int primary_of(int context) {
  return green_is_context(context) ? green_device(context) : context;
}

int context_require(int context) {
  int status = require_any();
  if (status == OK && has_contexts() && primary_of(context_current()) != primary_of(context)) {
    misuse(OK, STANDIN_WRONG_CONTEXT, "context %d is current, but the stream belongs to %d",
           context_current(), context);
  }
  return status;
}

int context_retain(void *out, int device) {
  int status = device_check(device);
  status = status != OK ? status : GIVE(out, void *, context_handle(device));
  if (status == OK && self.is_xla) {
    engine.borrowed[device]++;
  } else if (status == OK) {
    retains[device]++;
    engine.usage.context_retains++;
  }
  return status;
}

int context_release(int device) {
  if (self.is_xla && device_check(device) == OK) {
    engine.borrowed[device]--;
    return OK;
  }
  if (device_check(device) != OK || retains[device] == 0) {
    return misuse(INVALID_CONTEXT, STANDIN_UNBALANCED_RETAIN, "device %d is not retained", device);
  }
  retains[device]--;
  engine.usage.context_retains--;
  if (!is_alive(device) && engine.owned[device] > 0) {
    misuse(OK, STANDIN_LEAK, "the last release resets device %d, which still has %zu objects",
           device, engine.owned[device]);
  }
  return OK;
}

int context_push(void *handle) {
  uintptr_t context = (uintptr_t)handle - (uintptr_t)handles;
  if (context >= COUNT_OF(handles)) {
    return misuse(INVALID_CONTEXT, STANDIN_DEAD_HANDLE, "%p is not a context", handle);
  }
  if (self.depth == MAX_CONTEXT_DEPTH) {
    return misuse(OUT_OF_MEMORY, STANDIN_NOT_RESTORED, "contexts are pushed and never popped");
  }
  self.contexts[self.depth++] = (int)context;
  return OK;
}

int context_pop(void *out) {
  if (self.depth <= (self.original_context != NO_CONTEXT)) {
    return misuse(INVALID_CONTEXT, STANDIN_NOT_RESTORED, "pops a context that it did not push");
  }
  void *popped = context_handle(self.contexts[--self.depth]);
  return out == NULL ? OK : GIVE(out, void *, popped);
}

int context_set(void *handle) {
  size_t depth = self.depth;
  self.depth -= depth > 0;
  int status = handle == NULL ? OK : context_push(handle);
  if (status != OK) {
    self.depth = depth;
  }
  if (self.is_xla && self.depth <= 1) {
    self.original_context = context_current(); // XLA leaves it so, and ferry must too.
  }
  return status;
}

int context_get(void *out) {
  return GIVE(out, void *, context_handle(context_current()));
}

int context_get_device(int *out) {
  int current = context_current();
  return current == NO_CONTEXT ? INVALID_CONTEXT : GIVE(out, int, context_device(current));
}

int context_set_device(int device) {
  int status = device_check(device);
  if (status == OK) {
    self.contexts[0] = device;
  }
  return status;
}

bool context_is_active(int device) {
  return retains[device] > 0 || engine.borrowed[device] > 0;
}

int context_enable_peer(void *handle) {
  uintptr_t other = (uintptr_t)handle - (uintptr_t)handles;
  if (other >= MAX_DEVICES || context_current() == NO_CONTEXT) {
    return INVALID_CONTEXT;
  }
  int device = context_device(context_current());
  peers[device][other] = peers[other][device] = true;
  return OK;
}

bool context_are_peers(int device, int other) {
  return device == other || engine.settings.peer_access || peers[device][other];
}

int context_synchronize(void) {
  if (!self.is_xla) {
    return forbid_device_wait();
  }
  int status = require_any();
  return status != OK ? status : wait_for_device(context_device(context_current()), true);
}

bool context_is_original_device(int device) {
  return device == self.original_context;
}
