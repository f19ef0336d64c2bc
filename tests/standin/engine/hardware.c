// What a device's streams share: its hardware queues, and a copy engine for each direction.
#include <string.h>

#include "standin/engine/state.h"

// Only the entries for uploads and downloads are used.
static uint64_t backlogs[MAX_DEVICES][STANDIN_DIRECTIONS];
static uint64_t peaks[MAX_DEVICES][STANDIN_DIRECTIONS];

static bool on_same_device(const stream *a, const stream *b) {
  return context_device(a->context) == context_device(b->context);
}

static bool draw_on_same_queues(const stream *a, const stream *b) {
  return on_same_device(a, b) && (!is_hip() || a->priority == b->priority);
}

uint64_t hardware_free_turn(const stream *added) {
  bool is_taken[MAX_STREAMS] = {false};
  for (size_t slot = 0; slot < engine.slots; slot++) {
    const stream *other = engine.streams[slot];
    if (other != added && other->alive && draw_on_same_queues(added, other)) {
      is_taken[other->turn] = true;
    }
  }
  uint64_t turn = 0;
  while (is_taken[turn]) {
    turn++;
  }
  return turn;
}

stream *hardware_older_in_queue(const stream *target) {
  uint64_t queues = engine.settings.hardware_queues;
  for (size_t slot = 0; queues > 0 && slot < engine.slots; slot++) {
    stream *other = engine.streams[slot];
    if (other->head != NULL && other->head->ticket < target->head->ticket &&
        draw_on_same_queues(target, other) && other->turn % queues == target->turn % queues) {
      return other;
    }
  }
  return NULL;
}

static bool crosses_link(const transfer *copy) {
  return copy->direction == STANDIN_HOST_TO_DEVICE || copy->direction == STANDIN_DEVICE_TO_HOST;
}

// A bit for each engine that the operation has yet to use, counting only copies of `least` bytes or
// more.
static unsigned engines_needed(const operation *work, uint64_t least) {
  unsigned engines = 0;
  for (size_t i = work->transfers_done; work->kind == COPY && i < work->transfer_count; i++) {
    const transfer *copy = &work->transfers[i];
    engines |= crosses_link(copy) && copy->to.bytes >= least ? 1U << copy->direction : 0;
  }
  return engines;
}

bool hardware_holds(const operation *work) {
  uint64_t least = engine.settings.hold_copies_from;
  return least > 0 && engines_needed(work, least) != 0;
}

const operation *hardware_older_copy(const stream *target, const stream *other) {
  unsigned engines = on_same_device(target, other) ? engines_needed(target->head, 0) : 0;
  for (const operation *work = other->head;
       engines != 0 && work != NULL && work->ticket < target->head->ticket; work = work->next) {
    if (engines_needed(work, 0) & engines) {
      return work;
    }
  }
  return NULL;
}

uint64_t hardware_backlog(const stream *target, const transfer *copy) {
  return backlogs[context_device(target->context)][copy->direction];
}

void hardware_add_backlog(const stream *target, const transfer *copy) {
  int device = context_device(target->context);
  uint64_t *backlog = &backlogs[device][copy->direction];
  uint64_t *peak = &peaks[device][copy->direction];
  *backlog += crosses_link(copy) ? copy->to.bytes : 0;
  *peak = *backlog > *peak ? *backlog : *peak;
}

void hardware_remove_backlog(const stream *target, const transfer *copy) {
  backlogs[context_device(target->context)][copy->direction] -=
      crosses_link(copy) ? copy->to.bytes : 0;
}

uint64_t hardware_peak_backlog(int device, standin_direction direction) {
  return peaks[device][direction];
}

void hardware_clear_peaks(void) {
  memcpy(peaks, backlogs, sizeof peaks);
}
