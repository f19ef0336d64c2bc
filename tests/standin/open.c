// Finds the stand-in by the soname that ferry's loader opens, so that both get the same copy.
#include "standin/standin.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const standin_controls *standin_open(void) {
  const char *name = getenv("FERRY_STANDIN");
  if (name == NULL || *name == '\0') {
    return NULL;
  }
  char soname[32] = "libcuda.so.1";
  if (strncmp(name, "hip-", strlen("hip-")) == 0) {
    (void)snprintf(soname, sizeof soname, "libamdhip64.so.%c", name[strlen("hip-")]);
  }
  void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
  const standin_controls *controls = library != NULL ? dlsym(library, "standin_exported") : NULL;
  if (controls == NULL) {
    (void)fprintf(stderr, "the stand-in %s is not on LD_LIBRARY_PATH: %s\n", name, dlerror());
    exit(EXIT_FAILURE);
  }
  return controls;
}
