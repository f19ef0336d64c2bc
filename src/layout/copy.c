#include <string.h>

#include "layout/layout.h"

void fy_copy_bytes(void *destination, const void *source, size_t bytes) {
  memcpy(destination, source, bytes);
}
