// These functions read what an MLIR module says about its devices.
//
// A plugin takes the numbers of replicas and partitions, and the choice of partitioner, from the
// compile options alone. It ignores the module's attributes, and no PJRT call reports them. Whether
// the module is valid is for the plugin to say, so here anything can be read without an error.
#ifndef FY_XLA_PJRT_MLIR_H
#define FY_XLA_PJRT_MLIR_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define FY_MLIR_REPLICAS "mhlo.num_replicas"
#define FY_MLIR_PARTITIONS "mhlo.num_partitions"

// A module that has been prepared for Shardy's trip through HLO has this in place of the dialect.
#define FY_MLIR_SHARDY_MESHES "xla.sdy.meshes"

// The module has the attribute, or may have, but ferry cannot read a positive number in it.
#define FY_MLIR_UNREADABLE (-1)

// A count is 0 if the module does not have that attribute.
typedef struct fy_mlir_facts {
  int64_t replicas;
  int64_t partitions;
  bool uses_shardy;
} fy_mlir_facts;

bool fy_mlir_is_bytecode(const void *program, size_t bytes);

// It fails only when memory runs out.
FERRY_CHECKED ferry_error *fy_mlir_read_bytecode(const void *program, size_t bytes,
                                                 fy_mlir_facts *out_facts);

// The text ends with a zero byte.
fy_mlir_facts fy_mlir_read_text(const char *text);

#endif
