// Streams and their handles. A handle is issued again as soon as its slot is free.
#include "standin/engine/state.h"

#define NON_BLOCKING 1
#define LEGACY_HANDLE 1
#define LAST_DEFAULT_HANDLE 2 // Null, the legacy stream and the per-thread stream.

// Not an address that can be mapped, so that using a handle as a pointer faults.
#define FIRST_HANDLE ((uintptr_t)0x5700 << 48)
#define HANDLE_STEP 16

void *stream_handle(const stream *target) {
  return (void *)(FIRST_HANDLE + target->slot * HANDLE_STEP);
}

bool stream_is_default(const void *handle) {
  return (uintptr_t)handle <= LAST_DEFAULT_HANDLE;
}

static stream *free_slot(void) {
  for (size_t slot = 0; slot < engine.slots; slot++) {
    if (!engine.streams[slot]->alive && engine.streams[slot]->head == NULL) {
      return engine.streams[slot];
    }
  }
  if (engine.slots == MAX_STREAMS) {
    die("at most %d streams can be imitated at once", MAX_STREAMS);
  }
  stream *added = allocate_zeroed(sizeof *added);
  added->slot = engine.slots;
  return engine.streams[engine.slots++] = added;
}

// A lower number is a higher priority.
static int least_priority(void) {
  return is_hip() ? 1 : 0;
}

static int greatest_priority(void) {
  return is_hip() ? -1 : -5;
}

int stream_priority_range(int *out_least, int *out_greatest) {
  int status = out_least == NULL ? OK : GIVE(out_least, int, least_priority());
  return out_greatest == NULL ? status : GIVE(out_greatest, int, greatest_priority());
}

stream *stream_new(int context, int priority, bool borrowed) {
  static uint64_t last_id = LAST_DEFAULT_HANDLE;
  stream *target = free_slot();
  target->id = ++last_id;
  priority = priority > least_priority() ? least_priority() : priority;
  target->priority = priority < greatest_priority() ? greatest_priority() : priority;
  target->alive = true;
  target->borrowed = borrowed;
  target->context = context;
  target->turn = hardware_free_turn(target);
  (borrowed ? engine.borrowed : engine.owned)[context]++;
  engine.usage.streams += !borrowed;
  return target;
}

// It belongs to the context, so it does not keep that alive.
stream *stream_legacy(int device) {
  static stream *legacy[MAX_DEVICES];
  if (legacy[device] == NULL) {
    legacy[device] = stream_new(device, 0, true);
    engine.borrowed[device]--;
  }
  return legacy[device];
}

void stream_retire(stream *target) {
  (void)schedule_advance(target, target->queued);
  target->alive = false;
  target->generation++;
  target->seen = target->queued;
  target->capture = NOT_CAPTURING;
  (target->borrowed ? engine.borrowed : engine.owned)[target->context]--;
  engine.usage.streams -= !target->borrowed;
}

// Gives null with any error.
int stream_find(stream **out, void *handle) {
  *out = NULL;
  if (stream_is_default(handle)) {
    return misuse(NOT_SUPPORTED, STANDIN_DEFAULT_STREAM, "uses the default stream %p", handle);
  }
  size_t slot = ((uintptr_t)handle - FIRST_HANDLE) / HANDLE_STEP;
  stream *target = slot < engine.slots ? engine.streams[slot] : NULL;
  if (target == NULL || !target->alive || stream_handle(target) != handle) {
    return misuse(is_hip() ? CONTEXT_IS_DESTROYED : INVALID_HANDLE, STANDIN_DEAD_HANDLE,
                  "%p is not a live stream", handle);
  }
  *out = target;
  return OK;
}

// Also gives null, with success, for a stream that is being captured: that work is not run.
int stream_find_for_work(stream **out, void *handle) {
  stream *target;
  int status = stream_find(&target, handle);
  *out = NULL;
  if (target == NULL) {
    return status;
  }
  status = context_require(target->context);
  if (status == OK && target->capture != NOT_CAPTURING) {
    return misuse(OK, STANDIN_QUEUED_IN_CAPTURE, "stream %p is being captured", handle);
  }
  *out = status == OK ? target : NULL;
  return status;
}

// The per-thread stream stays forbidden: ferry cannot know that it is on its user's thread.
int stream_find_for_order(stream **out, void *handle) {
  if ((uintptr_t)handle > (is_hip() ? 0 : LEGACY_HANDLE)) {
    return stream_find_for_work(out, handle);
  }
  int status = context_require_own();
  bool has_context = status == OK && context_current() != NO_CONTEXT;
  *out = has_context ? stream_legacy(context_device(context_current())) : NULL;
  return status;
}

int stream_create_in(void *out, int context, unsigned flags, int priority) {
  int status = misuse_unless_flags(flags, NON_BLOCKING);
  status = status != OK ? status : GIVE(out, void *, NULL);
  if (status != OK) {
    return status;
  }
  if (flags != NON_BLOCKING) {
    misuse(OK, STANDIN_DEFAULT_STREAM, "makes a stream that waits for the default stream");
  }
  COUNT(streams_created, 1);
  return GIVE(out, void *, stream_handle(stream_new(context, priority, self.is_xla)));
}

int stream_create(void *out, unsigned flags, int priority) {
  int status = context_require_own();
  return status != OK ? status : stream_create_in(out, context_current(), flags, priority);
}

int stream_destroy(void *handle) {
  stream *target;
  int status = stream_find(&target, handle);
  if (target == NULL) {
    return status;
  }
  if (target->borrowed && !self.is_xla) {
    return misuse(INVALID_HANDLE, STANDIN_DESTROYED_BORROWED, "stream %p is borrowed", handle);
  }
  if (target->seen < target->queued) {
    misuse(OK, STANDIN_DESTROYED_BUSY, "nobody has waited for the work on stream %p", handle);
  }
  stream_retire(target);
  return OK;
}

static int find_for_waiting(stream **out, void *handle) {
  int status = stream_find(out, handle);
  if (*out != NULL) {
    status = (*out)->capture != NOT_CAPTURING
                 ? capture_ruin(*out, CAPTURE_UNSUPPORTED, "asks after the stream's work")
                 : capture_check_unsafe_call();
    *out = status == OK ? *out : NULL;
  }
  return status;
}

int stream_synchronize(void *handle) {
  COUNT(host_waits, 1);
  stream *target;
  int status = find_for_waiting(&target, handle);
  return target == NULL ? status : wait_for_stream(target);
}

int stream_query(void *handle) {
  COUNT(polls, 1);
  stream *target;
  int status = find_for_waiting(&target, handle);
  if (target != NULL) {
    mark *end = mark_new(target);
    status = wait_poll(end, &target->patience);
    mark_release(end);
  }
  return status;
}

// A default stream only echoes the caller's context.
int stream_find_context(int *out, void *handle) {
  *out = context_current();
  if (stream_is_default(handle)) {
    return *out == NO_CONTEXT ? INVALID_CONTEXT : OK;
  }
  stream *target;
  int status = stream_find(&target, handle);
  if (target != NULL) {
    *out = target->context;
  }
  return status;
}

int stream_get_device(int *out, void *handle) {
  int context;
  int status = stream_find_context(&context, handle);
  return status != OK ? status : GIVE(out, int, context_device(context));
}

int stream_check_device(void *handle, int device) {
  int context;
  int status = stream_find_context(&context, handle);
  if (status == OK && context_device(context) != device) {
    return misuse(INVALID_HANDLE, STANDIN_WRONG_CONTEXT, "stream %p is not on device %d", handle,
                  device);
  }
  return status;
}

int stream_get_context(void *out, void *handle) {
  int context;
  int status = stream_find_context(&context, handle);
  return status != OK ? status : GIVE(out, void *, context_handle(context));
}

int stream_get_id(void *out, void *handle) {
  if (stream_is_default(handle)) {
    return GIVE(out, uint64_t, (uintptr_t)handle);
  }
  stream *target;
  int status = stream_find(&target, handle);
  return target == NULL ? status : GIVE(out, uint64_t, target->id);
}

int stream_get_priority(int *out, void *handle) {
  stream *target;
  int status = stream_find(&target, handle);
  return target == NULL ? status : GIVE(out, int, target->priority);
}
