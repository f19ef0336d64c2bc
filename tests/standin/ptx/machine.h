// The state of a running kernel, and the forms of instructions that work on it.
#ifndef STANDIN_PTX_MACHINE_H
#define STANDIN_PTX_MACHINE_H

#include "standin/ptx/program.h"

#define CACHED_WINDOWS 8

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define EACH_LANE(name) for (unsigned name = 0; (name) < LANES; (name)++)
#define EACH_LANE_OF(name, mask)                                                                   \
  for (unsigned rest_ = (mask), name; rest_ != 0 && ((name) = first_lane(rest_), true);            \
       rest_ &= rest_ - 1)

static inline unsigned first_lane(lane_mask lanes) {
  return (unsigned)__builtin_ctz(lanes);
}

typedef struct block {
  const ptx_function *kernel;
  const ptx_launch *launch;
  const ptx_memory *memory;
  ptx_error *error;
  unsigned index[3];
  char *shared;
  char *dynamic_shared;
  ptx_window *windows[CACHED_WINDOWS];
  unsigned windows_found;
} block;

typedef struct barrier {
  uint64_t name;
  unsigned warps; // How many it waits for, or zero for all that have not ended.
  const instruction *op;
} barrier;

// A warp within one function. A call makes another.
typedef struct warp {
  block *block;
  const ptx_function *function;
  const struct warp *caller;
  unsigned first_thread;
  row *registers;
  char *local; // Each lane's local memory, one after the other.
  lane_mask live;
  lane_mask at_barrier;
  barrier barrier;      // The one at which those lanes wait.
  lane_mask converging; // Those that wait for other lanes to reach their instruction.
  uint32_t next[LANES];
} warp;

typedef struct inputs {
  const row *source[MAX_SOURCES];
  lane_mask active;
  const warp *warp;
} inputs;

// One way to write an instruction, and what it does.
typedef struct form {
  // The opcode, then groups of modifiers in any order. One of each group must be there, unless the
  // group ends with a question mark: "add rn|rz ftz?".
  const char *mnemonic;
  // A group for each type that follows, in order.
  const char *types;
  // A letter for each operand:
  //   d  a result                     s  a source
  //   D  a vector of results          S  a vector of sources
  //   p  a result, or a pair p|q      a  an address
  //   m  the mask of member lanes     l  a label
  //   c  the carry, which is implied  f  a function, with its results and arguments
  //   o  a last source, which may be left out
  const char *operands;
  // It has at most one of the following.
  // Fills a row for each result. It may fill idle lanes too, and so must bear any input.
  void (*compute)(const instruction *op, const inputs *in, row *restrict out);
  // These two return false once they have called ptx_fault. Only the second may redirect lanes.
  bool (*access)(warp *self, const instruction *op, lane_mask active);
  bool (*steer)(warp *self, const instruction *op, lane_mask active);
} form;

// Each table ends with a form that has no mnemonic.
extern const form ptx_integer_forms[], ptx_bit_forms[], ptx_float_forms[], ptx_comparison_forms[],
    ptx_conversion_forms[], ptx_memory_forms[], ptx_warp_forms[], ptx_control_forms[],
    ptx_barrier_forms[];
// The forms that the parser chooses by other means than a mnemonic.
extern const form ptx_pack_form, ptx_unpack_form, ptx_special_form;

#define SIGNED_TYPES "s16|s32|s64"
#define INTEGER_TYPES SIGNED_TYPES "|u16|u32|u64"
#define BIT_TYPES "b16|b32|b64"
#define HALF_TYPES "f16|f16x2|bf16|bf16x2"
#define ROUNDINGS "rn|rz|rm|rp"

// Defines a `compute` whose result in each lane is an expression of the sources a, b, c and d, and
// of the type t.
#define LANEWISE(name, expression)                                                                 \
  static void name(const instruction *op, const inputs *in, row *restrict out) {                   \
    __attribute__((unused)) const data_type *t = op->type;                                         \
    EACH_LANE(lane) {                                                                              \
      __attribute__((unused)) const uint64_t a = in->source[0]->lane[lane],                        \
                                             b = in->source[1]->lane[lane],                        \
                                             c = in->source[2]->lane[lane],                        \
                                             d = in->source[3]->lane[lane];                        \
      out->lane[lane] = (uint64_t)(expression);                                                    \
    }                                                                                              \
  }

// The value of that type in the low bits, as 64 bits.
static inline uint64_t extend(const data_type *type, uint64_t bits) {
  return ((bits & type->mask) ^ type->sign) - type->sign;
}

static inline bool is_less(const data_type *type, uint64_t a, uint64_t b) {
  return ((a & type->mask) ^ type->sign) < ((b & type->mask) ^ type->sign);
}

static inline const row *row_of(const warp *self, operand index) {
  return index >= 0 ? &self->registers[index] : &self->function->constants.items[~index];
}

// Applies an integer instruction's variant, from VARIANT_AND to VARIANT_EXCHANGE.
uint64_t ptx_combine(const instruction *op, uint64_t a, uint64_t b);

// Finds the `bytes` bytes at each active lane's address, and records the access.
enum {
  READS = 1,
  WRITES = 2
};
bool ptx_locate(warp *self, const instruction *op, lane_mask active, size_t bytes, unsigned use,
                char *out_places[LANES]);

bool ptx_branch(warp *self, const instruction *op, lane_mask active);

// Runs until each lane has returned or is at a barrier.
bool ptx_run_warp(warp *self);
// Does the same from the barrier at which it stopped.
bool ptx_release_warp(warp *self);
// Runs the stopped warps of one block, until each has ended or waits for its cluster.
bool ptx_pass_barriers(warp *warps, unsigned count);

// Says why the kernel stops, and returns false.
__attribute__((format(printf, 4, 5))) bool ptx_fault(const warp *self, const instruction *op,
                                                     unsigned lane, const char *format, ...);

// Returns false if no special register has that name.
bool ptx_find_special(const char *name, size_t length, uint32_t *out_index);

#endif
