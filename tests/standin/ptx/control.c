// Branches and calls.
#include <inttypes.h>
#include <string.h>

#include "standin/ptx/machine.h"

bool ptx_branch(warp *self, const instruction *op, lane_mask active) {
  EACH_LANE_OF(lane, active) {
    self->next[lane] = op->target;
  }
  return true;
}

// A list of targets is decoded as a branch to each, after one that skips them all.
static bool branch_by_index(warp *self, const instruction *op, lane_mask active) {
  uint32_t first = op->target + 1, end = self->function->code.items[op->target].target;
  EACH_LANE_OF(lane, active) {
    uint32_t index = (uint32_t)row_of(self, op->sources[0])->lane[lane];
    if ((uint64_t)first + index >= end) {
      return ptx_fault(self, op, lane, "there is no target %" PRIu32, index);
    }
    self->next[lane] = first + index;
  }
  return true;
}

static bool leave(warp *self, const instruction *op, lane_mask active) {
  (void)op;
  self->live &= ~active;
  // Lanes that were waiting for these need not any more.
  self->converging = 0;
  return true;
}

static bool end_thread(warp *self, const instruction *op, lane_mask active) {
  return self->caller == NULL ? leave(self, op, active)
                              : ptx_fault(self, op, first_lane(active), "only a kernel may exit");
}

static bool trap(warp *self, const instruction *op, lane_mask active) {
  return ptx_fault(self, op, first_lane(active), "the kernel trapped");
}

static void pass(const warp *self, lane_mask active, const parameter_list *from,
                 const parameter_list *to) {
  EACH_LANE_OF(lane, active) {
    char *local = self->local + lane * self->function->module->local_bytes;
    for (uint32_t i = 0; i < from->count; i++) {
      memmove(local + to->items[i].offset, local + from->items[i].offset, from->items[i].bytes);
    }
  }
}

static bool call(warp *self, const instruction *op, lane_mask active) {
  const call_site *site = &self->function->calls.items[op->target];
  const ptx_function *callee = site->callee;
  for (const warp *outer = self; outer != NULL; outer = outer->caller) {
    if (outer->function == callee) {
      return ptx_fault(self, op, first_lane(active), "a function may not call itself");
    }
  }
  warp inner = {.block = self->block,
                .function = callee,
                .caller = self,
                .first_thread = self->first_thread,
                .registers = ptx_allocate_zeroed((size_t)callee->register_count * sizeof(row)),
                .local = self->local,
                .live = active};
  pass(self, active, &site->arguments, &callee->parameters);
  bool has_returned = ptx_run_warp(&inner);
  pass(self, active, &callee->results, &site->results);
  free(inner.registers);
  return has_returned;
}

const form ptx_control_forms[] = {
    {"bra uni?", "", "l", .steer = ptx_branch},
    {"call uni?", "", "f", .access = call},
    {"brx idx uni?", "", "sl", .steer = branch_by_index},
    {"ret uni?", "", "", .steer = leave},
    {"exit", "", "", .steer = end_thread},
    {"trap", "", "", .steer = trap},
    // A kernel starts only when those before it have ended.
    {"griddepcontrol wait|launch_dependents", "", .operands = ""},
    {0},
};
