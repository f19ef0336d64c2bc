// Finds the memory that an instruction's addresses name, and refuses any other.
#include <inttypes.h>

#include "standin/ptx/machine.h"

// Memory in which addresses are consecutive.
typedef struct region {
  ptx_span addresses;
  char *data;
  size_t lane_stride; // Zero unless each lane has its own.
  ptx_window *window; // Null unless it is global memory.
} region;

static bool holds(ptx_span span, uint64_t address, size_t bytes) {
  return address >= span.begin && address < span.end && bytes <= span.end - address;
}

static void cover(ptx_span *span, uint64_t begin, uint64_t end) {
  bool is_empty = span->begin >= span->end;
  span->begin = is_empty || begin < span->begin ? begin : span->begin;
  span->end = is_empty || end > span->end ? end : span->end;
}

static ptx_window *find_window(block *own, uint64_t address) {
  for (unsigned i = 0; i < CACHED_WINDOWS && own->windows[i] != NULL; i++) {
    if (holds(own->windows[i]->addresses, address, 1)) {
      return own->windows[i];
    }
  }
  ptx_window *window = own->memory->find(own->memory->context, address);
  if (window != NULL) {
    own->windows[own->windows_found++ % CACHED_WINDOWS] = window;
  }
  return window;
}

// The only region that could hold the address.
static region find_region(const warp *self, state_space space, uint64_t address) {
  block *own = self->block;
  uint64_t base = address & ~(uint64_t)UINT32_MAX;
  if (space == SPACE_GENERIC) {
    space = base == GENERIC_SHARED ? SPACE_SHARED : base == GENERIC_LOCAL ? SPACE_LOCAL : space;
  }
  if (space == SPACE_PARAMETER) {
    return (region){{0, own->kernel->parameter_bytes}, .data = (char *)own->launch->arguments};
  }
  if (space == SPACE_LOCAL) {
    size_t bytes = own->kernel->module->local_bytes;
    return (region){{base, base + bytes}, self->local, .lane_stride = bytes};
  }
  if (space == SPACE_SHARED && address - base < DYNAMIC_SHARED) {
    return (region){{base, base + own->kernel->shared_bytes}, .data = own->shared};
  }
  if (space == SPACE_SHARED) {
    base += DYNAMIC_SHARED;
    return (region){{base, base + own->launch->dynamic_shared_bytes}, .data = own->dynamic_shared};
  }
  ptx_window *window = find_window(own, address);
  return window != NULL ? (region){window->addresses, window->data, 0, window} : (region){0};
}

bool ptx_locate(warp *self, const instruction *op, lane_mask active, size_t bytes, unsigned use,
                char *out_places[LANES]) {
  const row *bases = row_of(self, op->sources[0]);
  // A shared or local address may come in a register of 32 bits.
  uint64_t mask = op->space == SPACE_SHARED || op->space == SPACE_LOCAL ? UINT32_MAX : UINT64_MAX;
  while (active != 0) {
    unsigned first = first_lane(active);
    uint64_t lowest = (bases->lane[first] + op->offset) & mask, highest = lowest;
    region found = find_region(self, op->space, lowest);
    if (!holds(found.addresses, lowest, bytes)) {
      return ptx_fault(self, op, first, "the %zu bytes at %#" PRIx64 " are out of bounds", bytes,
                       lowest);
    }
    // Lanes are nearly always in one region. Those that are not wait for the next round.
    uint64_t last_offset = found.addresses.end - bytes - found.addresses.begin;
    for (; active != 0; active &= active - 1) {
      unsigned lane = first_lane(active);
      uint64_t address = (bases->lane[lane] + op->offset) & mask;
      uint64_t offset = address - found.addresses.begin;
      if (offset > last_offset) {
        break;
      }
      if ((address & (bytes - 1)) != 0) {
        return ptx_fault(self, op, lane, "the %zu bytes at %#" PRIx64 " are misaligned", bytes,
                         address);
      }
      out_places[lane] = found.data + offset + lane * found.lane_stride;
      lowest = address < lowest ? address : lowest;
      highest = address > highest ? address : highest;
    }
    if (found.window != NULL && (use & READS) != 0) {
      cover(&found.window->read, lowest, highest + bytes);
    }
    if (found.window != NULL && (use & WRITES) != 0) {
      cover(&found.window->written, lowest, highest + bytes);
    }
  }
  return true;
}
