// HIP's header, with each function that the stand-in defines exported. The front is compiled once
// for each STANDIN_HIP_MAJOR, since the versions differ in their exports.
#ifndef STANDIN_HIP_FRONT_H
#define STANDIN_HIP_FRONT_H

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include "standin/engine/engine.h"

#define HIP_CALL(traits, body) remember_error(DRIVER_CALL(traits, body))
hipError_t remember_error(int status);

#endif
