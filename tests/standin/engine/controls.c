// The table that standin_open() finds.
#include <string.h>

#include "standin/engine/state.h"

// Runs the statements under the engine's lock.
#define CONTROL(...)                                                                               \
  do {                                                                                             \
    lock(__func__);                                                                                \
    __VA_ARGS__;                                                                                   \
    unlock();                                                                                      \
  } while (0)

static stream *live_stream(void *handle) {
  stream *target;
  if (stream_find(&target, handle) != OK) {
    die("%s: %p is not a live stream", self.call, handle);
  }
  return target;
}

static int owning_context(int device) {
  return context_from_control(device == STANDIN_NO_CONTEXT ? 0 : device);
}

static standin_personality get_personality(void) {
  return engine.personality;
}

static standin_settings get_settings(void) {
  standin_settings settings;
  CONTROL(settings = engine.settings);
  return settings;
}

static void configure(const standin_settings *settings) {
  CONTROL(settings_apply(settings), wake_all());
}

static void clear_counters(void) {
  CONTROL(report_clear_counters());
}

static void reset(void) {
  standin_settings settings = settings_from_environment();
  configure(&settings);
  CONTROL(call_inject(0, OK, false), call_inject(0, OK, true), schedule_clear_fault());
  clear_counters();
}

static standin_counters get_counters(void) {
  standin_counters counters;
  CONTROL(counters = engine.counters);
  return counters;
}

static standin_counters get_thread_counters(void) {
  standin_counters counters;
  CONTROL(counters = *thread_counters());
  return counters;
}

static size_t read_tallies(standin_tally *out_tallies, size_t capacity) {
  size_t count;
  CONTROL(count = counters_read_tallies(out_tallies, capacity));
  return count;
}

static standin_usage get_usage(void) {
  standin_usage usage;
  CONTROL(usage = engine.usage);
  return usage;
}

static uint64_t peak_backlog_bytes(int device, standin_direction direction) {
  uint64_t bytes;
  CONTROL(bytes = hardware_peak_backlog(context_device(owning_context(device)), direction));
  return bytes;
}

static bool describe_pinned(const void *address, standin_pinned_block *out_block) {
  bool is_pinned;
  CONTROL(is_pinned = memory_describe_pinned((uintptr_t)address, out_block));
  return is_pinned;
}

static size_t read_log(standin_entry *out_entries, size_t capacity) {
  size_t count;
  CONTROL(count = report_read_log(out_entries, capacity));
  return count;
}

static size_t take_violations(standin_violation *out_violations, size_t capacity) {
  size_t count;
  CONTROL(count = report_take_violations(out_violations, capacity));
  return count;
}

static void check_leaks(void) {
  CONTROL(report_leaks());
}

static void set_current(int device) {
  CONTROL(context_start_thread(context_from_control(device)));
}

static void check_restored(void) {
  CONTROL(context_check_restored());
}

static void *create_stream(int device) {
  void *handle;
  CONTROL(handle = stream_handle(stream_new(owning_context(device), 0, true)));
  return handle;
}

static void *create_green_stream(int device) {
  if (is_hip() || engine.personality.major * 100 + engine.personality.minor < 1204) {
    return NULL;
  }
  lock(__func__);
  int context = green_lasting_context(context_device(owning_context(device)));
  void *handle = stream_handle(stream_new(context, 0, true));
  unlock();
  return handle;
}

static void *default_stream(int device) {
  void *handle;
  CONTROL(handle = stream_handle(stream_legacy(context_device(owning_context(device)))));
  return handle;
}

static void synchronize(void *handle) {
  CONTROL(if (wait_for_stream(live_stream(handle)) != OK) { tsan_acquire_all_streams(); });
}

static void destroy_stream(void *handle) {
  synchronize(handle);
  CONTROL(stream_retire(live_stream(handle)));
}

static void *allocate(memory_kind kind, int device, size_t bytes) {
  const block *item;
  CONTROL(item = bytes > 0 ? memory_new(kind, owning_context(device), bytes, true) : NULL);
  return item != NULL ? (void *)item->range.base : NULL;
}

static void *allocate_device(int device, size_t bytes) {
  return allocate(DEVICE_MEMORY, device, bytes);
}

static void *allocate_pinned(size_t bytes) {
  return allocate(PINNED_MEMORY, 0, bytes);
}

static void release(void *memory) {
  if (memory != NULL) {
    CONTROL(memory_release_borrowed((uintptr_t)memory));
  }
}

static char *device_bytes(const void *device, size_t bytes) {
  operand range;
  return memory_resolve_device(&range, (uintptr_t)device, bytes) == OK ? range.data : NULL;
}

static void move_if_valid(void *to, const void *from, size_t bytes) {
  if (to != NULL && from != NULL) {
    memcpy(to, from, bytes);
  }
}

static void peek(void *host, const void *device, size_t bytes) {
  CONTROL(move_if_valid(host, device_bytes(device, bytes), bytes));
}

static void poke(void *device, const void *host, size_t bytes) {
  CONTROL(move_if_valid(device_bytes(device, bytes), host, bytes));
}

static void launch(void *handle, const standin_kernel *kernel) {
  CONTROL((void)copy_launch_kernel(live_stream(handle), kernel));
}

static void stall(void *handle) {
  lock(__func__);
  stream *target = live_stream(handle);
  schedule_append(target, operation_new(STALL, 0));
  target->last_stall = target->queued;
  unlock();
}

static void resume(void *handle) {
  CONTROL(schedule_resume(live_stream(handle)));
}

static void await_blocked_threads(size_t threads) {
  CONTROL(await_blocked(threads));
}

static void *create_mark(void *handle) {
  mark *point;
  CONTROL(point = mark_new(live_stream(handle)));
  return point;
}

static void destroy_mark(void *point) {
  CONTROL(mark_release(point));
}

static void queue_wait_for_mark(void *point, void *handle) {
  lock(__func__);
  stream *target = live_stream(handle);
  order_join(target, point);
  operation *work = operation_new(WAIT, 0);
  work->point = mark_retain(point);
  schedule_append(target, work);
  unlock();
}

static bool poll_mark(void *point) {
  unsigned patience = 0;
  int status;
  CONTROL(status = wait_poll(point, &patience));
  return status == OK;
}

static bool synchronize_mark(void *point) {
  int status;
  CONTROL(status = wait_for_mark(point));
  return status == OK;
}

static void begin_capture(void *handle, standin_capture_mode mode) {
  CONTROL(capture_begin(live_stream(handle), mode));
}

static bool end_capture(void *handle) {
  bool survived;
  CONTROL(survived = capture_end(live_stream(handle)));
  return survived;
}

static void fail_call(uint64_t n, int error) {
  CONTROL(call_inject(n, error, false));
}

static void fault(uint64_t n, int error) {
  CONTROL(n == 0 ? schedule_fault(error) : call_inject(n, error, true));
}

static void act_as_xla(bool enabled) {
  self.acts_as_xla = enabled;
}

EXPORTED const standin_controls standin_exported = {
    .personality = get_personality,
    .settings = get_settings,
    .configure = configure,
    .reset = reset,
    .counters = get_counters,
    .thread_counters = get_thread_counters,
    .clear_counters = clear_counters,
    .read_tallies = read_tallies,
    .usage = get_usage,
    .peak_backlog_bytes = peak_backlog_bytes,
    .describe_pinned = describe_pinned,
    .read_log = read_log,
    .take_violations = take_violations,
    .check_leaks = check_leaks,
    .set_current = set_current,
    .check_restored = check_restored,
    .stream_create = create_stream,
    .green_stream_create = create_green_stream,
    .default_stream = default_stream,
    .stream_destroy = destroy_stream,
    .device_allocate = allocate_device,
    .pinned_allocate = allocate_pinned,
    .release = release,
    .peek = peek,
    .poke = poke,
    .launch = launch,
    .synchronize = synchronize,
    .stall = stall,
    .resume = resume,
    .await_blocked = await_blocked_threads,
    .mark_create = create_mark,
    .mark_destroy = destroy_mark,
    .mark_queue_wait = queue_wait_for_mark,
    .mark_poll = poll_mark,
    .mark_synchronize = synchronize_mark,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .fail_call = fail_call,
    .fault = fault,
    .act_as_xla = act_as_xla,
};
