// Decides when queued operations run.
#include "standin/engine/state.h"

// Beyond this even the late schedule runs a stream's oldest work, which keeps memory flat. Each of
// these operations has room for its two accesses in the stream's history.
#define MOST_PENDING (REMEMBERED_ACCESSES / 2 - 1)

static uint64_t tickets;

bool schedule_awaits_peer(const stream *target) {
  const operation *work = target->head;
  const parcel *item = work->parcel;
  return item != NULL && !work->task->sends && !work->dropped &&
         (item->sender == NULL || item->sender->done < item->sequence);
}

// A stream that must move before this one can. Only collectives that do not match can make these
// links a circle: otherwise that stream's next operation is older.
stream *schedule_prerequisite(const stream *target) {
  const operation *work = target->head;
  if (work->dropped) {
    return NULL;
  }
  if (work->kind == WAIT && work->point->owner->done < work->point->sequence) {
    return work->point->owner;
  }
  if (schedule_awaits_peer(target)) {
    return work->parcel->sender;
  }
  return hardware_older_in_queue(target);
}

void schedule_retire_head(stream *target) {
  operation *work = target->head;
  tsan_perform(target, work);
  target->head = work->next;
  target->done++;
  operation_release_memory(target, work);
  operation_free(work);
}

static bool step(stream *target, bool piecemeal);

typedef enum engine_turn {
  ENGINE_FREE,
  ENGINE_MOVED_ON, // An older copy has come closer to its end.
  ENGINE_HELD,
} engine_turn;

// An older copy goes first, unless it is waiting for something on its own stream that cannot move.
static engine_turn yield_to_older_copies(stream *target, bool piecemeal) {
  if (!engine.settings.copy_engines || target->is_yielding) {
    return ENGINE_FREE;
  }
  engine_turn turn = ENGINE_FREE;
  target->is_yielding = true; // A collective can make the older copy wait for this stream.
  for (size_t slot = 0; turn == ENGINE_FREE && slot < engine.slots; slot++) {
    stream *other = engine.streams[slot];
    const operation *older = hardware_older_copy(target, other);
    if (older != NULL && step(other, piecemeal)) {
      turn = ENGINE_MOVED_ON;
    } else if (older != NULL && older == other->head && schedule_prerequisite(other) == NULL) {
      turn = ENGINE_HELD;
    }
  }
  target->is_yielding = false;
  return turn;
}

// Runs one operation, or a piece of one, that brings the stream closer to idle. Tells whether there
// was any.
static bool step(stream *target, bool piecemeal) {
  size_t links = 0;
  for (stream *first = schedule_prerequisite(target); first != NULL;
       first = schedule_prerequisite(target)) {
    if (++links == engine.slots) {
      return false;
    }
    target = first;
  }
  operation *work = target->head;
  if (work->kind == HOST_FUNCTION) {
    if (!work->released) {
      work->released = true;
      wake_all();
    }
    return false;
  }
  if ((work->kind == STALL && !work->released && !work->dropped) || schedule_awaits_peer(target)) {
    return false;
  }
  engine_turn turn = yield_to_older_copies(target, piecemeal);
  if (turn != ENGINE_FREE || hardware_holds(work)) {
    return turn == ENGINE_MOVED_ON;
  }
  if (work->dropped || operation_perform(target, work, piecemeal)) {
    bool failed = work->failed;
    schedule_retire_head(target);
    if (failed) {
      schedule_fault(STANDIN_ILLEGAL_ADDRESS);
    }
  }
  wait_note_progress();
  return true;
}

bool schedule_advance(stream *target, uint64_t sequence) {
  while (target->done < sequence) {
    if (engine.exiting || !step(target, false)) {
      return false;
    }
  }
  return true;
}

static void advance_all(void) {
  for (size_t slot = 0; slot < engine.slots; slot++) {
    (void)schedule_advance(engine.streams[slot], engine.streams[slot]->queued);
  }
}

void schedule_stir(void) {
  if (engine.settings.schedule == STANDIN_EAGER) {
    advance_all();
  } else if (engine.settings.schedule == STANDIN_RANDOM && engine.slots > 0 && !engine.exiting) {
    stream *chosen = engine.streams[random_below(engine.slots)];
    uint64_t steps = random_below(16) == 0 ? random_below(64) : random_below(2);
    while (steps > 0 && chosen->head != NULL && step(chosen, true)) {
      steps--;
    }
  }
}

static void drop(const stream *target, operation *work) {
  work->dropped = true;
  work->callback_status = is_hip() ? OK : engine.fault;
  operation_release_memory(target, work);
}

void schedule_append(stream *target, operation *work) {
  work->ticket = ++tickets;
  *(target->head == NULL ? &target->head : &target->tail->next) = work;
  target->tail = work;
  target->queued++;
  operation_claim_memory(target, work);
  tsan_release(work);
  wait_note_progress();
  if (engine.fault != OK) {
    drop(target, work);
    target->seen = target->queued;
  }
}

int schedule_submit(stream *target, operation *work) {
  schedule_append(target, work);
  schedule_stir();
  if (target->queued - target->done > MOST_PENDING) {
    (void)schedule_advance(target, target->queued - MOST_PENDING);
  }
  uint64_t limit = engine.settings.queue_limit;
  bool full = limit > 0 && target->queued - target->done > limit;
  return full ? wait_until_done(target, target->queued - limit) : OK;
}

void schedule_resume(stream *target) {
  for (operation *work = target->head; work != NULL; work = work->next) {
    if (work->kind == STALL) {
      work->released = true;
      tsan_release(work);
    }
  }
  wait_note_progress();
  wake_all();
  schedule_stir();
}

static void stop(stream *target) {
  operation *head = target->head;
  if (head != NULL && head->kind == COPY && !head->dropped &&
      schedule_prerequisite(target) == NULL) {
    (void)operation_perform(target, head, true);
  }
  for (operation *work = head; work != NULL; work = work->next) {
    drop(target, work);
  }
  target->seen = target->queued;
}

void schedule_fault(int error) {
  engine.fault = error != OK ? error : STANDIN_ILLEGAL_ADDRESS;
  wait_note_fault(engine.fault);
  for (size_t slot = 0; slot < engine.slots; slot++) {
    stop(engine.streams[slot]);
  }
  advance_all();
  wake_all();
}

void schedule_clear_fault(void) {
  if (engine.fault != OK) {
    tsan_acquire_all_streams();
  }
  engine.fault = OK;
}
