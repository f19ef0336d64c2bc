// Host callbacks for the algorithms benchmark, with a function that returns its operands.
#ifndef FERRY_BENCH_CALLS_H
#define FERRY_BENCH_CALLS_H

#include "rig.h"

void compare_calls(rig *on, size_t leaves, size_t leaf_bytes);

#endif
