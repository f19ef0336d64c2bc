// What ThreadSanitizer is told. The engine's lock would order every thread that calls the driver
// and so hide their races. Instead the engine is invisible, each stream is a fiber that reads and
// writes host memory, and the only edges are those that a driver promises.
#include "standin/engine/state.h"

// Shadow memory is several times the size of a range, so only the ends of a large one are shown.
#define SHOWN_BYTES ((size_t)64 << 10)
#define SWITCH_WITHOUT_EDGE 1

// All null unless the process has ThreadSanitizer.
#define RUNTIME(symbol) __asm__(#symbol) __attribute__((weak))
void ignore_reads(const char *file, int line) RUNTIME(AnnotateIgnoreReadsBegin);
void heed_reads(const char *file, int line) RUNTIME(AnnotateIgnoreReadsEnd);
void ignore_writes(const char *file, int line) RUNTIME(AnnotateIgnoreWritesBegin);
void heed_writes(const char *file, int line) RUNTIME(AnnotateIgnoreWritesEnd);
void ignore_sync(const char *file, int line) RUNTIME(AnnotateIgnoreSyncBegin);
void heed_sync(const char *file, int line) RUNTIME(AnnotateIgnoreSyncEnd);
void acquire_edge(const void *object) RUNTIME(__tsan_acquire);
void release_edge(const void *object) RUNTIME(__tsan_release);
void show_read(const void *data, size_t bytes) RUNTIME(__tsan_read_range);
void show_write(const void *data, size_t bytes) RUNTIME(__tsan_write_range);
void *current_fiber(void) RUNTIME(__tsan_get_current_fiber);
void *create_fiber(unsigned flags) RUNTIME(__tsan_create_fiber);
void destroy_fiber(void *fiber) RUNTIME(__tsan_destroy_fiber);
void switch_fiber(void *fiber, unsigned flags) RUNTIME(__tsan_switch_to_fiber);

static bool is_present(void) {
  return create_fiber != NULL;
}

void tsan_hide(void) {
  if (is_present()) {
    ignore_reads(__FILE__, __LINE__);
    ignore_writes(__FILE__, __LINE__);
    ignore_sync(__FILE__, __LINE__);
  }
}

void tsan_reveal(void) {
  if (is_present()) {
    heed_sync(__FILE__, __LINE__);
    heed_writes(__FILE__, __LINE__);
    heed_reads(__FILE__, __LINE__);
  }
}

static void add_edge(void (*edge)(const void *), const void *object) {
  if (is_present()) {
    heed_sync(__FILE__, __LINE__);
    edge(object);
    ignore_sync(__FILE__, __LINE__);
  }
}

void tsan_acquire(const void *object) {
  add_edge(acquire_edge, object);
}

void tsan_release(const void *object) {
  add_edge(release_edge, object);
}

void tsan_acquire_all_streams(void) {
  for (size_t slot = 0; slot < engine.slots; slot++) {
    tsan_acquire(engine.streams[slot]);
  }
}

static void show_access(void (*show)(const void *, size_t), const operand *range) {
  if (!range->on_host || range->staged) {
    return;
  }
  if (range->bytes <= 2 * SHOWN_BYTES) {
    show(range->data, range->bytes);
  } else {
    show(range->data, SHOWN_BYTES);
    show(range->data + range->bytes - SHOWN_BYTES, SHOWN_BYTES);
  }
}

void tsan_perform(stream *target, const operation *work) {
  if (!is_present()) {
    return;
  }
  void *caller = current_fiber();
  if (target->fiber == NULL) {
    target->fiber = create_fiber(0);
  }
  switch_fiber(target->fiber, SWITCH_WITHOUT_EDGE);
  acquire_edge(work);
  if (work->kind == WAIT) {
    acquire_edge(work->point);
  }
  for (size_t i = 0; i < work->transfer_count; i++) {
    show_access(show_read, &work->transfers[i].from);
    show_access(show_write, &work->transfers[i].to);
  }
  if (work->kind == RECORD) {
    release_edge(work->point);
  }
  release_edge(target);
  switch_fiber(caller, SWITCH_WITHOUT_EDGE);
}

// ThreadSanitizer lingers at exit while anything that it takes for a thread is left.
void tsan_finish(void) {
  for (size_t slot = 0; slot < engine.slots; slot++) {
    if (engine.streams[slot]->fiber != NULL) {
      destroy_fiber(engine.streams[slot]->fiber);
      engine.streams[slot]->fiber = NULL;
    }
  }
}
