// libferry's own version gives a static error, which it does not export.
#define FY_DEFINING_ERRORS
#include "base/error.h"

ferry_error *fy_out_of_memory(void) {
  return ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "out of host memory");
}
