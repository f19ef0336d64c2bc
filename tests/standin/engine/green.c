// Green contexts. Each shares its device's memory with the primary context, which it keeps alive,
// but has streams and events of its own. The first free handle is issued again.
#include "standin/engine/state.h"

typedef struct green_context {
  bool alive;
  int device;
} green_context;

// Indexed by context, so the first few are unused. A handle is the address of an element.
static green_context greens[MAX_CONTEXTS];

bool green_is_context(int context) {
  return context >= FIRST_GREEN_CONTEXT;
}

bool green_is_alive(int context) {
  return greens[context].alive;
}

int green_device(int context) {
  return greens[context].device;
}

static int free_context(void) {
  for (int context = FIRST_GREEN_CONTEXT; context < MAX_CONTEXTS; context++) {
    if (!greens[context].alive && engine.owned[context] + engine.borrowed[context] == 0) {
      return context;
    }
  }
  die("at most %d green contexts can be imitated at once", MAX_CONTEXTS - FIRST_GREEN_CONTEXT);
}

int green_lasting_context(int device) {
  static int lasting[MAX_DEVICES];
  if (lasting[device] == 0) {
    lasting[device] = free_context();
    greens[lasting[device]] = (green_context){true, device};
  }
  return lasting[device];
}

int green_create(void *out, int device) {
  int context = free_context();
  int status = device_check(device);
  status = status != OK ? status : GIVE(out, void *, &greens[context]);
  if (status == OK) {
    greens[context] = (green_context){true, device};
    engine.borrowed[device]++;
  }
  return status;
}

static int find(int *out, const void *handle) {
  for (*out = FIRST_GREEN_CONTEXT; *out < MAX_CONTEXTS; ++*out) {
    if (handle == &greens[*out] && greens[*out].alive) {
      return OK;
    }
  }
  *out = FIRST_GREEN_CONTEXT;
  return misuse(CONTEXT_IS_DESTROYED, STANDIN_DEAD_HANDLE, "%p is not a live green context",
                handle);
}

int green_destroy(void *handle) {
  int context;
  int status = find(&context, handle);
  if (status == OK) {
    greens[context].alive = false;
    engine.borrowed[greens[context].device]--;
  }
  return status;
}

int green_get_context(void *out, void *handle) {
  int context;
  int status = find(&context, handle);
  return status != OK ? status : GIVE(out, void *, context_handle(context));
}

int green_create_stream(void *out, void *handle, unsigned flags, int priority) {
  int context;
  int status = find(&context, handle);
  return status != OK ? status : stream_create_in(out, context, flags, priority);
}

int green_of_stream(void *out, void *stream_handle) {
  int context;
  int status = stream_find_context(&context, stream_handle);
  return status != OK ? status
                      : GIVE(out, void *, green_is_context(context) ? &greens[context] : NULL);
}
