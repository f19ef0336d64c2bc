// What the two stand-in profilers share: a record of the ranges that they were given.
#ifndef FERRY_TESTS_PROFILER_H
#define FERRY_TESTS_PROFILER_H

#define PROFILER_EXPORT __attribute__((visibility("default")))

// Each push adds "name(" and each pop ")".
PROFILER_EXPORT extern char profiler_record[256];

int profiler_push(const char *name);
int profiler_pop(void);

#endif
