// Which platform a test runs on.
#ifndef FERRY_TESTS_PLATFORM_H
#define FERRY_TESTS_PLATFORM_H

#include <stdlib.h>
#include <string.h>

#include "ferry/manager.h"
#include "standin/standin.h"

// The one that FERRY_TEST_PLATFORM names, or else the stand-in's, or else the host. A name that is
// no platform's gives zero, which every call refuses.
static inline ferry_platform platform_under_test(void) {
  const char *name = getenv("FERRY_TEST_PLATFORM");
  if (name != NULL) {
    ferry_platform platform = FERRY_PLATFORM_ROCM;
    while (platform > 0 && strcmp(ferry_platform_name(platform), name) != 0) {
      platform--;
    }
    return platform;
  }
  const standin_controls *controls = standin_open();
  if (controls == NULL) {
    return FERRY_PLATFORM_HOST;
  }
  return controls->personality().vendor == STANDIN_CUDA ? FERRY_PLATFORM_CUDA : FERRY_PLATFORM_ROCM;
}

#endif
