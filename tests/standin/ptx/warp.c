// Instructions by which a thread learns its place, or hears from the other lanes of its warp.
#include <string.h>

#include "standin/ptx/machine.h"

// The first four come with three axes each.
enum {
  THREAD_INDEX = 0,
  BLOCK_SIZE = 3,
  BLOCK_INDEX = 6,
  GRID_SIZE = 9,
  LANE_INDEX = 12,
  WARP_INDEX
};

static const char *const special_names[] = {
    "%tid.x",   "%tid.y",   "%tid.z",    "%ntid.x",   "%ntid.y",   "%ntid.z", "%ctaid.x",
    "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid", "%warpid"};

bool ptx_find_special(const char *name, size_t length, uint32_t *out_index) {
  for (uint32_t i = 0; i < COUNT_OF(special_names); i++) {
    if (strlen(special_names[i]) == length && memcmp(special_names[i], name, length) == 0) {
      *out_index = i;
      return true;
    }
  }
  return false;
}

static void read_thread_index(const warp *self, unsigned axis, row *out) {
  const unsigned *size = self->block->launch->block;
  unsigned stride = axis == 0 ? 1 : axis == 1 ? size[0] : size[0] * size[1];
  unsigned index = self->first_thread / stride % size[axis], within = self->first_thread % stride;
  EACH_LANE(lane) {
    out->lane[lane] = index;
    if (++within == stride) {
      within = 0;
      index = index + 1 == size[axis] ? 0 : index + 1;
    }
  }
}

static void read_special(const instruction *op, const inputs *in, row *restrict out) {
  const block *own = in->warp->block;
  unsigned axis = op->target % 3;
  if (op->target < BLOCK_SIZE) {
    read_thread_index(in->warp, axis, out);
    return;
  }
  unsigned value = op->target < BLOCK_INDEX  ? own->launch->block[axis]
                   : op->target < GRID_SIZE  ? own->index[axis]
                   : op->target < LANE_INDEX ? own->launch->grid[axis]
                                             : in->warp->first_thread / LANES;
  EACH_LANE(lane) {
    out->lane[lane] = op->target == LANE_INDEX ? lane : value;
  }
}

static void shuffle(const instruction *op, const inputs *in, row *restrict out) {
  EACH_LANE(lane) {
    int self = (int)lane, step = (int)(in->source[1]->lane[lane] & 31);
    uint64_t bounds = in->source[2]->lane[lane];
    int segment = (int)(bounds >> 8 & 31);
    int limit = (self & segment) | ((int)(bounds & 31) & ~segment);
    int other = op->variant == VARIANT_UP          ? self - step
                : op->variant == VARIANT_DOWN      ? self + step
                : op->variant == VARIANT_BUTTERFLY ? self ^ step
                                                   : (self & segment) | (step & ~segment);
    bool is_inside = op->variant == VARIANT_UP ? other >= limit : other <= limit;
    out[0].lane[lane] = in->source[0]->lane[is_inside ? other : self];
    if (op->result_count == 2) {
      out[1].lane[lane] = is_inside;
    }
  }
}

static lane_mask members_of(const instruction *op, const inputs *in, unsigned lane) {
  return (lane_mask)row_of(in->warp, op->members)->lane[lane] & in->active;
}

static void vote(const instruction *op, const inputs *in, row *restrict out) {
  lane_mask ayes = 0;
  EACH_LANE(lane) {
    ayes |= (lane_mask)(in->source[0]->lane[lane] & 1) << lane;
  }
  EACH_LANE(lane) {
    lane_mask members = members_of(op, in, lane), ballot = ayes & members;
    out->lane[lane] = op->variant == VARIANT_ALL       ? ballot == members
                      : op->variant == VARIANT_ANY     ? ballot != 0
                      : op->variant == VARIANT_UNIFORM ? ballot == members || ballot == 0
                                                       : ballot;
  }
}

static void reduce(const instruction *op, const inputs *in, row *restrict out) {
  lane_mask reduced = 0;
  uint64_t total = 0;
  EACH_LANE(lane) {
    lane_mask members = members_of(op, in, lane);
    if (members != reduced && members != 0) {
      reduced = members;
      total = in->source[0]->lane[first_lane(members)];
      EACH_LANE_OF(other, members & (members - 1)) {
        total = ptx_combine(op, total, in->source[0]->lane[other]);
      }
    }
    out->lane[lane] = total;
  }
}

LANEWISE(read_active_mask, in->active)

const form ptx_special_form = {"mov", "u32", "d", .compute = read_special};

const form ptx_warp_forms[] = {
    {"shfl sync up|down|bfly|idx", "b32", "psssm", .compute = shuffle},
    {"vote sync all|any|uni", "pred", "dsm", .compute = vote},
    {"vote sync ballot", "b32", "dsm", .compute = vote},
    {"redux sync add|min|max", "u32|s32", "dsm", .compute = reduce},
    {"redux sync and|or|xor", "b32", "dsm", .compute = reduce},
    {"activemask", "b32", "d", .compute = read_active_mask},
    {"bar warp sync", "", .operands = "m"},
    {0},
};
