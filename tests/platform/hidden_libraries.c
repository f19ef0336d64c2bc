#include "platform/hidden_libraries.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

// The linker's --wrap chooses the symbols.
void *real_dlopen(const char *path, int flags) __asm__("__real_dlopen");
void *wrapped_dlopen(const char *path, int flags) __asm__("__wrap_dlopen");

static const char *visible_folder;

void hide_libraries_outside(const char *folder) {
  visible_folder = folder;
}

void *wrapped_dlopen(const char *path, int flags) {
  if (visible_folder == NULL || strncmp(path, visible_folder, strlen(visible_folder)) == 0) {
    return real_dlopen(path, flags);
  }
  char absent[PATH_MAX];
  (void)snprintf(absent, sizeof absent, "%s.hidden", path);
  return real_dlopen(absent, flags);
}
