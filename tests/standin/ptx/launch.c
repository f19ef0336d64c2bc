// Runs a grid: its clusters one after the other, and their warps in turn between barriers. Most
// kernels have one block to a cluster.
#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>

#include "standin/ptx/machine.h"

#define MAX_WARPS 32
#define MAX_CLUSTER 16

// One of a cluster's blocks. The next cluster uses its memory again.
typedef struct member {
  block block;
  warp warps[MAX_WARPS];
  unsigned waiting; // How many of the warps have reached a barrier.
} member;

bool ptx_fault(const warp *self, const instruction *op, unsigned lane, const char *format, ...) {
  const block *own = self->block;
  char what[100], reason[sizeof(ptx_error)];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  snprintf(reason, sizeof reason, "%s, for thread %u of block (%u, %u, %u) of %.60s", what,
           self->first_thread + lane, own->index[0], own->index[1], own->index[2],
           own->kernel->name);
  ptx_describe(own->error, reason, op->statement);
  return false;
}

static void start_warp(block *own, warp *self, unsigned first_thread, unsigned threads) {
  const ptx_function *kernel = own->kernel;
  if (self->registers == NULL) {
    self->registers = ptx_allocate_zeroed((size_t)kernel->register_count * sizeof(row));
    self->local = ptx_allocate_zeroed(kernel->module->local_bytes * LANES);
  }
  unsigned lanes = threads - first_thread;
  *self = (warp){.block = own,
                 .function = kernel,
                 .first_thread = first_thread,
                 .registers = self->registers,
                 .local = self->local,
                 .live = lanes >= LANES ? UINT32_MAX : (UINT32_C(1) << lanes) - 1};
}

static bool start_block(member *self, unsigned threads) {
  // A warp that ends without a barrier leaves its registers, still in the cache, to the next.
  self->waiting = 0;
  for (unsigned first = 0; first < threads; first += LANES) {
    warp *next = &self->warps[self->waiting];
    start_warp(&self->block, next, first, threads);
    if (!ptx_run_warp(next)) {
      return false;
    }
    self->waiting += next->live != 0;
  }
  return ptx_pass_barriers(self->warps, self->waiting);
}

// Takes the block past its cluster's barrier. It sets `is_running` unless the block had ended.
static bool resume_block(member *self, bool *is_running) {
  for (warp *each = self->warps; each < self->warps + self->waiting; each++) {
    *is_running |= each->live != 0;
    if (!ptx_release_warp(each)) {
      return false;
    }
  }
  return ptx_pass_barriers(self->warps, self->waiting);
}

static bool run_cluster(member *members, unsigned count, unsigned threads) {
  for (member *each = members; each < members + count; each++) {
    if (!start_block(each, threads)) {
      return false;
    }
  }
  // Each round begins with every block either ended or at the cluster's barrier.
  for (bool is_running = true; is_running;) {
    is_running = false;
    for (member *each = members; each < members + count; each++) {
      if (!resume_block(each, &is_running)) {
        return false;
      }
    }
  }
  return true;
}

static bool run_grid(member *members, unsigned count, unsigned threads) {
  const unsigned *size = members->block.launch->grid;
  const uint64_t *step = members->block.kernel->cluster;
  for (uint64_t z = 0; z < size[2]; z += step[2]) {
    for (uint64_t y = 0; y < size[1]; y += step[1]) {
      for (uint64_t x = 0; x < size[0]; x += step[0]) {
        for (unsigned i = 0; i < count; i++) {
          unsigned *index = members[i].block.index;
          index[0] = (unsigned)(x + i % step[0]);
          index[1] = (unsigned)(y + i / step[0] % step[1]);
          index[2] = (unsigned)(z + i / step[0] / step[1]);
        }
        if (!run_cluster(members, count, threads)) {
          return false;
        }
      }
    }
  }
  return true;
}

// The blocks in a cluster, or zero if the grid is not made of whole clusters that a GPU can run.
static unsigned count_members(const ptx_function *kernel, const unsigned grid[3]) {
  uint64_t count = 1;
  for (unsigned axis = 0; axis < 3; axis++) {
    count *= kernel->cluster[axis];
    if (count > MAX_CLUSTER || grid[axis] % kernel->cluster[axis] != 0) {
      return 0;
    }
  }
  return (unsigned)count;
}

// Zero if the kernel cannot run in such a block.
static unsigned count_threads(const ptx_function *kernel, const unsigned size[3]) {
  uint64_t threads = 1;
  for (unsigned axis = 0; axis < 3; axis++) {
    uint64_t required = kernel->required_block[axis];
    threads *= size[axis];
    if (threads > MAX_WARPS * LANES || (required != 0 && required != size[axis])) {
      return 0;
    }
  }
  return kernel->max_threads == 0 || threads <= kernel->max_threads ? (unsigned)threads : 0;
}

bool ptx_run(const ptx_function *kernel, const ptx_launch *launch, const ptx_memory *memory,
             ptx_error *out_error) {
  unsigned threads = count_threads(kernel, launch->block);
  if (threads == 0) {
    snprintf(out_error->message, sizeof out_error->message,
             "%.200s cannot run in a block of (%u, %u, %u)", kernel->name, launch->block[0],
             launch->block[1], launch->block[2]);
    return false;
  }
  unsigned count = count_members(kernel, launch->grid);
  if (count == 0) {
    snprintf(out_error->message, sizeof out_error->message,
             "the clusters of %.200s cannot run in a grid of (%u, %u, %u)", kernel->name,
             launch->grid[0], launch->grid[1], launch->grid[2]);
    return false;
  }
  member *members = ptx_allocate_zeroed(count * sizeof *members);
  for (member *each = members; each < members + count; each++) {
    each->block = (block){.kernel = kernel,
                          .launch = launch,
                          .memory = memory,
                          .error = out_error,
                          .shared = ptx_allocate_zeroed(kernel->shared_bytes),
                          .dynamic_shared = ptx_allocate_zeroed(launch->dynamic_shared_bytes)};
  }

  // The caller may be one of XLA's threads, which flush subnormal numbers.
  fenv_t environment;
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  bool has_ended = run_grid(members, count, threads);
  fesetenv(&environment);

  for (member *each = members; each < members + count; each++) {
    for (unsigned i = 0; i < MAX_WARPS; i++) {
      free(each->warps[i].registers);
      free(each->warps[i].local);
    }
    free(each->block.shared);
    free(each->block.dynamic_shared);
  }
  free(members);
  return has_ended;
}
