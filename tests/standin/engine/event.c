// Events. The last handle to be destroyed is the first to be issued again.
#include "standin/engine/state.h"

// As for streams, not an address that can be mapped.
#define FIRST_HANDLE ((uintptr_t)0xE700 << 48)
#define HANDLE_STEP 16

typedef struct event {
  size_t index;
  struct event *next_free;
  bool alive;
  bool borrowed;
  bool sleeps;
  bool timed;
  int context;
  mark *point;         // Null until it is recorded.
  uint64_t generation; // Of the stream that it was recorded on.
  bool captured;
  unsigned patience;
} event;

static event **events;
static size_t event_count;
static event *free_events;

static void *event_handle(const event *item) {
  return (void *)(FIRST_HANDLE + item->index * HANDLE_STEP);
}

static event *find(void *handle) {
  size_t index = ((uintptr_t)handle - FIRST_HANDLE) / HANDLE_STEP;
  if (index < event_count && events[index]->alive && event_handle(events[index]) == handle) {
    return events[index];
  }
  misuse(OK, STANDIN_DEAD_HANDLE, "%p is not a live event", handle);
  return NULL;
}

static void add_free_event(void) {
  events = make_room(events, event_count, sizeof *events);
  free_events = events[event_count] = allocate_zeroed(sizeof(event));
  free_events->index = event_count++;
}

int event_create(void *out, bool sleeps, bool timed) {
  if (free_events == NULL) {
    add_free_event();
  }
  event *item = free_events;
  int status = context_require_own();
  status = status != OK ? status : GIVE(out, void *, event_handle(item));
  if (status == OK) {
    free_events = item->next_free;
    *item = (event){
        .index = item->index, .alive = true, .sleeps = sleeps, .context = context_current()};
    item->timed = timed;
    item->borrowed = self.is_xla;
    (item->borrowed ? engine.borrowed : engine.owned)[item->context]++;
    engine.usage.events += !item->borrowed;
    COUNT(events_created, 1);
  }
  return status;
}

int event_destroy(void *handle) {
  event *item = find(handle);
  if (item == NULL) {
    return INVALID_HANDLE;
  }
  if (item->borrowed && !self.is_xla) {
    return misuse(INVALID_HANDLE, STANDIN_DESTROYED_BORROWED, "event %p is borrowed", handle);
  }
  (item->borrowed ? engine.borrowed : engine.owned)[item->context]--;
  engine.usage.events -= !item->borrowed;
  mark_release(item->point);
  *item = (event){.index = item->index, .next_free = free_events};
  free_events = item;
  return OK;
}

static void set_point(event *item, stream *target, mark *point) {
  mark_release(item->point);
  item->point = point;
  item->generation = target->generation;
  item->captured = target->capture != NOT_CAPTURING;
  item->patience = 0;
}

int event_record(void *handle, void *stream_handle) {
  event *item = find(handle);
  if (item == NULL) {
    return INVALID_HANDLE;
  }
  stream *target;
  int status = stream_find_for_order(&target, stream_handle);
  if (target == NULL) {
    if (status == OK && stream_find(&target, stream_handle) == OK) {
      set_point(item, target, mark_new(target));
    }
    return status;
  }
  if (item->context != target->context) {
    return misuse(INVALID_HANDLE, STANDIN_WRONG_CONTEXT,
                  "the event belongs to context %d and the stream to %d", item->context,
                  target->context);
  }
  if (is_hip() && item->point != NULL && item->point->owner->seen < item->point->sequence) {
    misuse(OK, STANDIN_EVENT_STILL_PENDING, "nobody has seen event %p complete", handle);
  }
  COUNT(event_records, 1);
  operation *work = operation_new(RECORD, 0);
  work->point = mark_new(target);
  work->point->recorded = true;
  work->point->clock[target->slot] = ++work->point->sequence; // The record is part of its own past.
  set_point(item, target, mark_retain(work->point));
  return schedule_submit(target, work);
}

// The stream that the event was last recorded on, or null if that has been destroyed.
static stream *last_stream(const event *item) {
  return item->point->owner->generation == item->generation ? item->point->owner : NULL;
}

// HIP before 7 mistakes an ordinary event for a captured one once its stream begins a capture.
static bool seems_captured(const event *item, bool mistakes) {
  const stream *target = last_stream(item);
  return target != NULL && target->capture != NOT_CAPTURING && (item->captured || mistakes);
}

static int not_recorded(void *handle) {
  return misuse(OK, STANDIN_EVENT_NOT_RECORDED, "event %p only seems complete: it was not recorded",
                handle);
}

// Gives null if there is nothing to wait for.
static int find_for_host(event **out, void *handle, bool reads_stream) {
  *out = NULL;
  event *item = find(handle);
  if (item == NULL) {
    return INVALID_HANDLE;
  }
  if (item->point == NULL) {
    return not_recorded(handle);
  }
  if (reads_stream && last_stream(item) == NULL) {
    misuse(OK, STANDIN_EVENT_OUTLIVED_STREAM, "the stream of event %p is gone", handle);
  }
  if (seems_captured(item, is_hip_from(6) && !is_hip_from(7))) {
    return capture_ruin(last_stream(item), CAPTURED_EVENT, "asks after one of its events");
  }
  int status = !is_hip() || is_hip_from(7) ? capture_check_unsafe_call() : OK;
  *out = status == OK ? item : NULL;
  return status;
}

int event_query(void *handle) {
  COUNT(polls, 1);
  event *item;
  int status = find_for_host(&item, handle, is_hip_from(6));
  return item == NULL ? status : wait_poll(item->point, &item->patience);
}

int event_synchronize(void *handle) {
  COUNT(host_waits, 1);
  event *item;
  int status = find_for_host(&item, handle, is_hip());
  if (item != NULL) {
    COUNT(spinning_waits, !item->sleeps);
    mark *point = mark_retain(item->point); // Another thread may record the event again.
    point->host_waiters++;
    status = wait_for_mark(point);
    point->host_waiters--;
    mark_release(point);
  }
  return status;
}

// The time is the host's, between the moments at which the two records ran.
int event_elapsed_ms(float *out, void *start_handle, void *end_handle) {
  const event *start = find(start_handle);
  const event *end = find(end_handle);
  if (start == NULL || end == NULL) {
    return INVALID_HANDLE;
  }
  if (!start->timed || !end->timed || start->point == NULL || end->point == NULL) {
    return misuse(INVALID_HANDLE, STANDIN_BAD_ARGUMENT,
                  "an event keeps no time, or was not recorded");
  }
  if (start->point->ran_ns == 0 || end->point->ran_ns == 0) {
    return NOT_READY;
  }
  return GIVE(out, float,
              (float)(end->point->ran_ns - start->point->ran_ns) / (float)MILLISECOND_NS);
}

// On HIP a thread that synchronizes with an event holds its lock until it is complete.
static int wait_for_lock(const event *item) {
  if (!is_hip() || item->point == NULL || item->point->host_waiters == 0) {
    return OK;
  }
  COUNT(locked_waits, 1);
  return wait_until_done(item->point->owner, item->point->sequence);
}

static int queue_wait(void *handle, void *stream_handle, unsigned flags) {
  event *item = find(handle);
  if (item == NULL) {
    return INVALID_HANDLE;
  }
  stream *target = NULL;
  int status = misuse_unless_flags(flags, 0);
  status = status != OK ? status : stream_find_for_order(&target, stream_handle);
  if (target == NULL) {
    return status;
  }
  if (item->point == NULL) {
    return not_recorded(handle);
  }
  if (seems_captured(item, is_hip() && !is_hip_from(7))) {
    return capture_ruin(last_stream(item), CAPTURE_ISOLATION, "waits for one of its events");
  }
  COUNT(stream_waits, 1);
  order_join(target, item->point);
  operation *work = operation_new(WAIT, 0);
  work->point = mark_retain(item->point);
  return schedule_submit(target, work);
}

// The event is found again after the lock, since another thread may have changed it meanwhile.
int event_queue_wait(void *handle, void *stream_handle, unsigned flags) {
  const event *item = find(handle);
  int status = item == NULL ? INVALID_HANDLE : wait_for_lock(item);
  return status != OK ? status : queue_wait(handle, stream_handle, flags);
}
