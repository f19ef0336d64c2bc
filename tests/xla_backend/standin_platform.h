// An XLA platform over a stand-in driver, under the CUDA or ROCm platform ID.
#ifndef FERRY_TESTS_XLA_BACKEND_STANDIN_PLATFORM_H
#define FERRY_TESTS_XLA_BACKEND_STANDIN_PLATFORM_H

#include <memory>

#include "adapters/xla/compat.h"
#include "standin/standin.h"

namespace ferry::test {

std::unique_ptr<se::Platform> MakeStandinPlatform(const standin_controls *driver, XlaPlatformId id);

} // namespace ferry::test

#endif
