// A module once it is decoded.
//
// A register has 64 bits for each lane of a warp, whatever it was declared as. The bits above its
// width hold anything, and whoever reads it cuts them off. Most integer instructions thereby need
// no type at all. A predicate is the lowest bit.
#ifndef STANDIN_PTX_PROGRAM_H
#define STANDIN_PTX_PROGRAM_H

#include <stdlib.h>

#include "standin/ptx/ptx.h"

#define LANES 32
#define MAX_RESULTS 4
#define MAX_SOURCES 5

// Where shared and local memory appear among generic addresses. No device address is this high.
#define GENERIC_SHARED UINT64_C(0xfffffff100000000)
#define GENERIC_LOCAL UINT64_C(0xfffffff200000000)
// Where the launch's part of shared memory begins, clear of the part that is declared.
#define DYNAMIC_SHARED UINT64_C(0x800000)

#define LIST(element)                                                                              \
  struct {                                                                                         \
    element *items; /* NOLINT(bugprone-macro-parentheses): it is a type. */                        \
    uint32_t count;                                                                                \
    uint32_t capacity;                                                                             \
  }
// Adds an element, and is that element. The others may move.
#define APPEND(list)                                                                               \
  (*((list).items = ptx_grow((list).items, (list).count, &(list).capacity, sizeof *(list).items),  \
     &(list).items[(list).count++]))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// Both end the process if there is no memory.
void *ptx_allocate_zeroed(size_t bytes);
void *ptx_grow(void *items, uint32_t count, uint32_t *capacity, size_t item_bytes);

// A piece of the module's text.
typedef struct token {
  const char *text;
  size_t length; // Zero at the end of the module.
} token;

typedef uint32_t lane_mask;

typedef struct row {
  uint64_t lane[LANES];
} row;

// The index of a register, or the complement of the index of a constant.
typedef int32_t operand;

// Every function has these registers. Operands that an instruction lacks are ZERO_REGISTER.
enum {
  ZERO_REGISTER,
  SINK_REGISTER,
  CARRY_REGISTER,
  FIRST_DECLARED_REGISTER
};

// A packed type, such as f16x2, describes one of its parts.
typedef struct data_type {
  const char *name;
  unsigned bits;
  unsigned parts;
  unsigned fraction_bits; // Zero unless it is a float.
  uint64_t mask;
  uint64_t sign; // The sign bit of a signed integer, or zero.
} data_type;

typedef enum state_space {
  SPACE_GENERIC,
  SPACE_GLOBAL,
  SPACE_SHARED,
  SPACE_LOCAL,
  SPACE_PARAMETER
} state_space;

// The modifiers that choose among the things that one instruction can do.
typedef enum variant {
  VARIANT_NONE,
  VARIANT_AND,
  VARIANT_OR,
  VARIANT_XOR,
  VARIANT_ADD,
  VARIANT_MIN,
  VARIANT_MAX,
  VARIANT_INCREMENT,
  VARIANT_DECREMENT,
  VARIANT_EXCHANGE,
  VARIANT_COMPARE_AND_SWAP,
  VARIANT_UP,
  VARIANT_DOWN,
  VARIANT_BUTTERFLY,
  VARIANT_ALL,
  VARIANT_ANY,
  VARIANT_UNIFORM,
} variant;

enum {
  FLAG_FLUSH = 1 << 0,
  FLAG_SATURATE = 1 << 1,
  FLAG_FINITE = 1 << 2,
  FLAG_RELU = 1 << 3,
  FLAG_KEEP_NAN = 1 << 4,
  FLAG_INTEGRAL = 1 << 5,
  FLAG_CARRY_OUT = 1 << 6,
  FLAG_WRAP = 1 << 7,
  FLAG_TRANSPOSE = 1 << 8,
};

// A comparison is the set of outcomes for which it holds.
enum {
  LESS = 1,
  EQUAL = 2,
  GREATER = 4,
  UNORDERED = 8
};

typedef struct instruction {
  const struct form *form;
  const data_type *type;
  const data_type *source_type; // The same, unless the mnemonic names two.
  operand results[MAX_RESULTS];
  operand sources[MAX_SOURCES];
  unsigned result_count;
  unsigned source_count;
  bool needs_scratch; // Its results cannot be computed in place.
  bool is_guarded;
  bool is_guard_negated;
  operand guard;
  operand members; // The lanes that must reach it together, or ZERO_REGISTER.
  unsigned flags;
  unsigned comparison;
  unsigned vector_length;
  int rounding; // As for fesetround.
  variant variant;
  state_space space;
  uint64_t offset; // Added to the first source, to make an address.
  uint32_t target; // The index of an instruction, a call or a special register.
  const char *statement;
} instruction;

typedef LIST(ptx_parameter) parameter_list;

// The parameters of a call, and of a function that is not a kernel, lie in local memory.
typedef struct call_site {
  token name;
  const ptx_function *callee; // Null until the module is linked.
  parameter_list results;
  parameter_list arguments;
  const char *statement;
} call_site;

struct ptx_function {
  const ptx_module *module;
  char *name;
  unsigned unit; // Which of the modules in the text it came from, counting from one.
  bool is_kernel;
  parameter_list results;
  parameter_list parameters;
  LIST(instruction) code; // Empty until it is defined.
  LIST(row) constants;
  LIST(call_site) calls;
  operand register_count;
  size_t parameter_bytes;
  size_t shared_bytes;
  uint64_t required_block[3]; // Zero if any will do.
  uint64_t max_threads;       // Likewise.
  uint64_t cluster[3];        // The blocks that run together.
};

typedef struct global_variable {
  token name;
  ptx_span addresses;
  char *data;
  const char *lacking_definition; // The statement that declared it, until it is defined.
} global_variable;

struct ptx_module {
  char *text;
  LIST(ptx_function *) functions;
  LIST(global_variable) variables;
  // No function may call itself, so each local variable has a place of its own in every thread.
  size_t local_bytes;
};

// Writes the reason, followed by the statement that begins at `statement`.
void ptx_describe(ptx_error *out_error, const char *reason, const char *statement);

#endif
