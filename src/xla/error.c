// The code that both libraries share calls fy_out_of_memory. libferry does not export its
// definition, so libferry_xla has this one.
#define FY_DEFINING_ERRORS
#include "base/error.h"

ferry_error *fy_out_of_memory(void) {
  return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "out of host memory");
}
