#include "callback/scratch.h"

#include <stdlib.h>

#include "callback/calls.h"
#include "manager/backlog.h"

struct fy_scratch {
  fy_scratch *next;
  ferry_block *block;
  fy_reservation *reservation; // Null if the block has spilled: no call waits for that.
  bool is_in_flight;
};

ferry_error *fy_scratch_acquire(ferry_device *device, ferry_scratch_kind kind, size_t bytes,
                                fy_wait *wait, fy_scratch **list, void **out_data) {
  fy_calls *calls;
  FY_TRY(fy_calls_of(device, &calls));
  fy_allocation allocation = {.flags = fy_program_pool_flags(device), .wait = wait};
  ferry_block *block;
  ferry_error *error = fy_reservation_acquire(&calls->memory[kind], &allocation, bytes, &block);
  if (error != NULL) {
    return allocation.has_spilled
               ? error
               : fy_error_wrap(error, "waiting for the memory of earlier calls on %s",
                               device->label);
  }
  fy_scratch *scratch = malloc(sizeof *scratch);
  if (scratch == NULL) {
    ferry_block_release(block);
    return fy_out_of_memory();
  }
  *scratch =
      (fy_scratch){*list, block, allocation.has_spilled ? NULL : &calls->memory[kind], false};
  *list = scratch;
  *out_data = ferry_block_data(block);
  return NULL;
}

void fy_scratch_release(fy_scratch *list) {
  for (fy_scratch *next; list != NULL; list = next) {
    next = list->next;
    ferry_block_release(list->block);
    if (list->is_in_flight) {
      fy_reservation_end_flight(list->reservation);
    }
    free(list);
  }
}

void fy_scratch_set_in_flight(fy_scratch *list) {
  for (; list != NULL; list = list->next) {
    list->is_in_flight = list->reservation != NULL;
    if (list->is_in_flight) {
      fy_reservation_begin_flight(list->reservation);
    }
  }
}

static bool has_spilled(const fy_scratch *list) {
  while (list != NULL && list->reservation != NULL) {
    list = list->next;
  }
  return list != NULL;
}

static void release_after_fence(void *list, ferry_error *error) {
  // Only a device fault fails a fence, and every later call reports that.
  ferry_error_destroy(error);
  fy_scratch_release(list);
}

ferry_error *fy_scratch_release_behind(fy_scratch *list, fy_stream_lease *lease) {
  fy_fence *fence = NULL;
  ferry_error *error = list ? fy_fence_record(lease, lease->is_borrowed, &fence) : NULL;
  if (fence != NULL && lease->is_borrowed) {
    fy_scratch_set_in_flight(list);
    // Nobody would come for a spilled block, and the whole manager may need it.
    (has_spilled(list) ? fy_fence_then : fy_backlog_add)(lease, fence, release_after_fence, list);
    return NULL;
  }
  error = fy_error_first(error, fy_fence_wait(fence));
  fy_scratch_release(list);
  fy_stream_lease_close(lease);
  return error;
}
