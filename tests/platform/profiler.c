#include "platform/profiler.h"

#include <stdio.h>
#include <string.h>

char profiler_record[256];

static int append(const char *name, char bracket) {
  size_t used = strlen(profiler_record);
  return snprintf(profiler_record + used, sizeof profiler_record - used, "%s%c", name, bracket);
}

int profiler_push(const char *name) {
  return append(name, '(');
}

int profiler_pop(void) {
  return append("", ')');
}
