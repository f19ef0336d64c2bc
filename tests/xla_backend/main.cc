// Runs the adapter's tests on one platform. With --differential it runs that long test instead.
#include <string_view>

#include "rig.h"

int main(int argc, char **argv) {
  using namespace ferry::test;
  OpenRig();
  int failures = 0;
  if (argc > 1 && std::string_view(argv[1]) == "--differential") {
    failures += RunDifferentialTests();
#if FERRY_XLA_IS_CURRENT
    failures += RunPjrtDifferentialTests();
#endif
  } else {
    failures += RunRegistrationTests();
    failures += RunShapeTests();
    failures += RunTransferTests();
    failures += RunFeedTests();
#if FERRY_XLA_IS_CURRENT
    failures += RunPjrtTests();
    failures += RunPjrtHostMemoryTests();
    failures += rig.standin != nullptr ? RunPjrtGpuTests() : RunPjrtProgramTests();
#else
    failures += rig.standin != nullptr ? 0 : RunOldPjrtTests();
#endif
    failures += rig.standin != nullptr ? RunGpuTests() : RunProgramTests();
  }
  CloseRig();
  return failures > 0;
}
