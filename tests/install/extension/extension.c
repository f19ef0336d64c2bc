// C code in a Python process, which reads the pool of the shared host manager.
#include <ferry/ferry.h>

// Negative on failure.
int64_t pinned_bytes_in_use(void) {
  ferry_manager *manager = NULL;
  ferry_pinned_stats stats = {.struct_size = sizeof stats};
  ferry_error *error = ferry_manager_get(FERRY_PLATFORM_HOST, &manager);
  if (error == NULL) {
    error = ferry_pinned_get_stats(manager, &stats);
  }
  int64_t bytes = error == NULL ? (int64_t)stats.in_use_bytes : -1;
  ferry_error_destroy(error);
  return bytes;
}
