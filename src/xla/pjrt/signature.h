// A signature holds the shapes of a program's parameters and results, read from its optimized HLO.
//
// PJRT's own queries give neither parameters, layouts nor dynamic dimensions, and the CPU plugin
// checks only an argument's size.
#ifndef FY_XLA_PJRT_SIGNATURE_H
#define FY_XLA_PJRT_SIGNATURE_H

#include "base/error.h"
#include "ferry/shape.h"
#include "xla/pjrt/proto.h"

// Both shapes are tuples.
typedef struct fy_program_signature {
  ferry_shape *parameters;
  ferry_shape *results;
} fy_program_signature;

// The caller zeroes `signature` first, and must release its shapes even after a failure.
FERRY_CHECKED ferry_error *fy_program_signature_read(fy_program_signature *signature,
                                                     fy_proto module);

#endif
