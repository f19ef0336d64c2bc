#include "pinned/two_sockets.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/mempolicy.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#define INTERPOSED __attribute__((visibility("default"), no_sanitize("address", "thread")))

_Thread_local int preferred_node = -1;
bool refuses_policies;

INTERPOSED FILE *open_file(const char *path, const char *mode) __asm__("fopen");
INTERPOSED long call_kernel(long number, ...) __asm__("syscall");

FILE *open_file(const char *path, const char *mode) {
  static const char gpus[] = "/sys/bus/pci/devices/0000:b";
  static char nodes[] = "01";
  if (strncmp(path, gpus, strlen(gpus)) == 0) {
    return fmemopen(&nodes[path[strlen(gpus)] % 2], 1, "r");
  }
  FILE *(*real)(const char *, const char *);
  *(void **)&real = dlsym(RTLD_NEXT, "fopen");
  return real(path, mode);
}

static long set_policy(int mode, const unsigned long *nodes) {
  preferred_node = mode == MPOL_DEFAULT ? -1 : __builtin_ctzl(*nodes);
  return 0;
}

static long get_policy(int *out_mode, unsigned long *out_nodes) {
  *out_mode = preferred_node < 0 ? MPOL_DEFAULT : MPOL_PREFERRED;
  if (out_nodes != NULL) {
    *out_nodes = preferred_node < 0 ? 0 : 1UL << preferred_node;
  }
  return 0;
}

long call_kernel(long number, ...) {
  va_list list;
  va_start(list, number);
  long words[6];
  for (int i = 0; i < 6; i++) {
    words[i] = va_arg(list, long);
  }
  va_end(list);
  if (number != SYS_set_mempolicy && number != SYS_get_mempolicy) {
    long (*real)(long, ...);
    *(void **)&real = dlsym(RTLD_NEXT, "syscall");
    return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
  }
  if (refuses_policies) {
    errno = EPERM;
    return -1;
  }
  return number == SYS_set_mempolicy ? set_policy((int)words[0], (unsigned long *)words[1])
                                     : get_policy((int *)words[0], (unsigned long *)words[1]);
}
