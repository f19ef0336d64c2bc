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
