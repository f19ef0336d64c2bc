#include "load/census.h"

#include <dirent.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/check.h"

typedef struct status {
  char text[8192];
} status;

// False if the thread has just ended.
static bool read_status(long thread, status *out_status) {
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/self/task/%ld/status", thread);
  FILE *file = fopen(path, "re");
  if (file == NULL) {
    return false;
  }
  size_t length = fread(out_status->text, 1, sizeof out_status->text - 1, file);
  out_status->text[length] = '\0';
  return fclose(file) == 0 && length > 0;
}

static const char *field(const status *of, const char *label) {
  const char *found = strstr(of->text, label);
  assert_non_null(found);
  return found + strlen(label);
}

census census_take(const char *prefix) {
  census total = {0};
  DIR *folder = opendir("/proc/self/task");
  assert_non_null(folder);
  for (const struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
    long thread = strtol(entry->d_name, NULL, 10);
    status its;
    if (thread > 0 && thread != gettid() && read_status(thread, &its) &&
        strncmp(field(&its, "Name:\t"), prefix, strlen(prefix)) == 0) {
      total.threads++;
      total.awake += *field(&its, "State:\t") != 'S';
      total.switches += strtoul(field(&its, "\nvoluntary_ctxt_switches:"), NULL, 10);
    }
  }
  assert_true(folder != NULL && closedir(folder) == 0);
  return total;
}

census census_await_sleep(const char *prefix, size_t threads) {
  census now = census_take(prefix);
  while (now.threads < threads || now.awake > 0) {
    sched_yield();
    now = census_take(prefix);
  }
  return now;
}

size_t census_resident_bytes(void) {
  status own;
  assert_true(read_status(gettid(), &own));
  return strtoul(field(&own, "VmRSS:"), NULL, 10) * 1024;
}
