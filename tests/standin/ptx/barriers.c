// Barriers: the instructions that stop a warp, and the choice of the warps that may go on.
#include <inttypes.h>

#include "standin/ptx/machine.h"

// No instruction can name this barrier, since it has only 32 bits to do so.
#define CLUSTER_BARRIER UINT64_MAX

static bool refuse_for(const warp *self, const instruction *op, unsigned lane, uint64_t other) {
  return other == CLUSTER_BARRIER
             ? ptx_fault(self, op, lane, "other threads wait for their cluster")
             : ptx_fault(self, op, lane, "other threads wait at barrier %" PRIu64, other);
}

static bool stop_at(warp *self, const instruction *op, lane_mask active, barrier wanted) {
  if (self->caller != NULL) {
    return ptx_fault(self, op, first_lane(active), "only a kernel may have a barrier");
  }
  if (self->at_barrier != 0 && wanted.name != self->barrier.name) {
    return refuse_for(self, op, first_lane(active), self->barrier.name);
  }
  self->barrier = wanted;
  self->at_barrier |= active;
  return true;
}

static bool wait_for_block(warp *self, const instruction *op, lane_mask active) {
  unsigned lane = first_lane(active);
  uint32_t name = (uint32_t)row_of(self, op->sources[0])->lane[lane];
  uint32_t threads = (uint32_t)row_of(self, op->sources[1])->lane[lane];
  if (threads % LANES != 0) {
    return ptx_fault(self, op, lane, "a barrier counts whole warps");
  }
  return stop_at(self, op, active, (barrier){name, threads / LANES, op});
}

static bool wait_for_cluster(warp *self, const instruction *op, lane_mask active) {
  return stop_at(self, op, active, (barrier){CLUSTER_BARRIER, 0, op});
}

static bool is_at(const warp *self, uint64_t name) {
  return self->at_barrier != 0 && self->barrier.name == name;
}

// A bit for each of the warps that this barrier lets go, which is none until enough have come.
static uint32_t released_by(barrier gate, const warp *warps, unsigned count) {
  uint32_t found = 0;
  unsigned arrivals = 0;
  for (unsigned i = 0; i < count; i++) {
    if (is_at(&warps[i], gate.name)) {
      found |= UINT32_C(1) << i;
      if (++arrivals == gate.warps) {
        return found;
      }
    } else if (gate.warps == 0 && warps[i].live != 0) {
      return 0;
    }
  }
  return gate.warps == 0 ? found : 0;
}

static uint32_t find_released(const warp *warps, unsigned count) {
  uint32_t found = 0;
  for (unsigned i = 0; found == 0 && i < count; i++) {
    if (warps[i].at_barrier != 0 && warps[i].barrier.name != CLUSTER_BARRIER) {
      found = released_by(warps[i].barrier, warps, count);
    }
  }
  return found;
}

// When no warp can go on, a GPU would hang unless all that are left wait for their cluster.
static bool check_is_not_stuck(const warp *warps, unsigned count) {
  const warp *first = NULL;
  for (const warp *each = warps; each < warps + count; each++) {
    if (each->at_barrier == 0) {
      continue;
    }
    first = first != NULL ? first : each;
    if (each->barrier.name != first->barrier.name) {
      return refuse_for(each, each->barrier.op, first_lane(each->at_barrier), first->barrier.name);
    }
  }
  return first == NULL || first->barrier.name == CLUSTER_BARRIER ||
         ptx_fault(first, first->barrier.op, first_lane(first->at_barrier),
                   "too few threads reach the barrier");
}

bool ptx_pass_barriers(warp *warps, unsigned count) {
  for (uint32_t released; (released = find_released(warps, count)) != 0;) {
    for (unsigned i = 0; i < count; i++) {
      if ((released >> i & 1) != 0 && !ptx_release_warp(&warps[i])) {
        return false;
      }
    }
  }
  return check_is_not_stuck(warps, count);
}

bool ptx_release_warp(warp *self) {
  self->at_barrier = 0;
  return ptx_run_warp(self);
}

const form ptx_barrier_forms[] = {
    {"bar|barrier cta? sync aligned?", "", "so", .steer = wait_for_block},
    // A wait lasts until every thread of the cluster waits, and by then each has arrived.
    {"barrier cluster arrive release|relaxed? aligned?", "", .operands = ""},
    {"barrier cluster wait acquire? aligned?", "", "", .steer = wait_for_cluster},
    {0},
};
