// Which operations are ordered before which: vector clocks over the streams' recent accesses.
//
// Order comes from events, and from the host: what any thread has seen complete precedes whatever
// is queued afterwards. It never comes from the luck of the schedule.
#include <stdlib.h>
#include <string.h>

#include "standin/engine/state.h"

static void raise_to(uint64_t *value, uint64_t floor) {
  *value = *value < floor ? floor : *value;
}

mark *mark_new(stream *owner) {
  mark *point = allocate_zeroed(sizeof *point + engine.slots * sizeof(uint64_t));
  point->references = 1;
  point->owner = owner;
  point->sequence = owner->queued;
  point->slots = engine.slots;
  memcpy(point->clock, owner->clock, engine.slots * sizeof(uint64_t));
  point->clock[owner->slot] = owner->queued;
  return point;
}

mark *mark_retain(mark *point) {
  point->references++;
  return point;
}

void mark_release(mark *point) {
  if (point != NULL && --point->references == 0) {
    free(point);
  }
}

void order_join(stream *waiter, const mark *point) {
  for (size_t slot = 0; slot < point->slots; slot++) {
    raise_to(&waiter->clock[slot], point->clock[slot]);
  }
}

void order_observe(const mark *point) {
  for (size_t slot = 0; slot < point->slots; slot++) {
    raise_to(&engine.streams[slot]->seen, point->clock[slot]);
  }
}

// The latest access by an operation after `sequence` that conflicts with this one.
static const access_record *find_conflict(const stream *other, uint64_t sequence, uintptr_t begin,
                                          size_t bytes, bool writes) {
  uint64_t count = other->access_count;
  uint64_t oldest = count > REMEMBERED_ACCESSES ? count - REMEMBERED_ACCESSES : 0;
  while (count > oldest) {
    const access_record *earlier = &other->accesses[--count % REMEMBERED_ACCESSES];
    if (earlier->sequence <= sequence) {
      break;
    }
    if (earlier->begin < begin + bytes && begin < earlier->end && (writes || earlier->writes)) {
      return earlier;
    }
  }
  return NULL;
}

void order_check(const stream *target, const operand *range, bool writes) {
  for (size_t slot = 0; slot < engine.slots; slot++) {
    const stream *other = engine.streams[slot];
    uint64_t ordered = other->seen;
    raise_to(&ordered, other == target ? target->queued : target->clock[slot]);
    const access_record *earlier =
        find_conflict(other, ordered, range->address, range->bytes, writes);
    if (earlier != NULL) {
      misuse(OK, STANDIN_UNORDERED_ACCESS,
             "stream %p %s %zu bytes at %p, and nothing orders that after a %s of %p on stream %p",
             stream_handle(target), writes ? "writes" : "reads", range->bytes,
             (void *)range->address, earlier->writes ? "write" : "read", (void *)earlier->begin,
             stream_handle(other));
    }
  }
}

void order_remember(stream *target, const operand *range, bool writes) {
  access_record *record = &target->accesses[target->access_count++ % REMEMBERED_ACCESSES];
  target->forgotten = record->sequence;
  *record = (access_record){range->address, range->address + range->bytes, target->queued, writes};
}

// Whether it is certain that no pending work conflicts with the access.
bool order_is_quiet(const operand *range, bool writes) {
  for (size_t slot = 0; slot < engine.slots; slot++) {
    const stream *other = engine.streams[slot];
    if (other->forgotten > other->done ||
        find_conflict(other, other->done, range->address, range->bytes, writes) != NULL) {
      return false;
    }
  }
  return !host_functions_pending();
}

const stream *order_unseen_user(const memory_range *range) {
  for (size_t slot = 0; slot < engine.slots; slot++) {
    const stream *other = engine.streams[slot];
    if (find_conflict(other, other->seen, range->base, range->bytes, true) != NULL) {
      return other;
    }
  }
  return NULL;
}
