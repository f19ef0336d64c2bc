// What the tests of the lowest modules share: threads, child processes and a log to read.
#ifndef FERRY_TESTS_BASE_FIXTURES_H
#define FERRY_TESTS_BASE_FIXTURES_H

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/check.h"

#define assert_contains(text, phrase) assert_non_null(strstr((text), (phrase)))

// CMocka's assertions belong to the main thread, so `run` reports through `context`.
static inline pthread_t start_thread(void *(*run)(void *), void *context) {
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, run, context), 0);
  return thread;
}

static inline void join_thread(pthread_t thread) {
  assert_int_equal(pthread_join(thread, NULL), 0);
}

// Runs `count` threads with the same context to their end.
static inline void run_threads(size_t count, void *(*run)(void *), void *context) {
  if (count > 0) {
    pthread_t thread = start_thread(run, context);
    run_threads(count - 1, run, context);
    join_thread(thread);
  }
}

static inline bool holds_in_child(bool (*claim)(void *context), void *context) {
  pid_t child = fork();
  if (child == 0) {
    _exit(claim(context) ? 0 : 1);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  return status == 0;
}

typedef struct captured_log {
  int count;
  char last[2048];
} captured_log;

// A log hook whose context is a captured_log.
static inline void capture_warning(void *context, const char *message) {
  captured_log *log = context;
  log->count++;
  (void)snprintf(log->last, sizeof log->last, "%s", message);
}

#endif
