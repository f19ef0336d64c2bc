#include "base/fork.h"

#include <pthread.h>

bool fy_in_forked_child;

static void mark_child(void) {
  fy_in_forked_child = true;
}

static void install_handler(void) {
  pthread_atfork(NULL, NULL, mark_child);
}

void fy_fork_watch(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handler);
}

ferry_error *fy_fork_error(void) {
  return fy_error(FERRY_FAILED_PRECONDITION,
                  "ferry cannot be used in a forked child of a process that has used it; fork "
                  "first, or start the child with exec (in Python, the 'spawn' start method)");
}
