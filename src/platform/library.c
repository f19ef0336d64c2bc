#include "platform/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

typedef struct attempts {
  char failures[2048];
} attempts;

static void *try_path(const char *path, attempts *tried) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) {
    // The reason starts with the file at fault, which may be one that `path` depends on.
    const char *reason = dlerror();
    bool names_path = strncmp(reason, path, strlen(path)) == 0;
    size_t used = strlen(tried->failures);
    (void)snprintf(tried->failures + used, sizeof tried->failures - used, "%s%s%s%s",
                   used > 0 ? "; " : "", names_path ? "" : path, names_path ? "" : ": ", reason);
  }
  return library;
}

static void *try_rocm_folder(const char *name, attempts *tried) {
  const char *root = secure_getenv("ROCM_PATH");
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/lib/%s", root && *root ? root : "/opt/rocm", name);
  return try_path(path, tried);
}

static void *try_loaded(const char *name, attempts *tried) {
  (void)tried;
  return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

ferry_error *fy_library_open(fy_library_search search, void **out_library) {
  static void *(*const ways[])(const char *, attempts *) = {try_loaded, try_path, try_rocm_folder};
  size_t way_count = FY_COUNT_OF(ways) - (search.is_part_of_rocm ? 0 : 1);
  attempts tried = {""};
  for (size_t way = 0; way < way_count; way++) {
    for (const char *const *name = search.names; *name != NULL; name++) {
      void *library = ways[way](*name, &tried);
      if (library != NULL) {
        *out_library = library;
        return NULL;
      }
    }
  }
  return fy_error(FERRY_UNAVAILABLE, "tried %s", tried.failures);
}

const char *fy_library_path(void *library) {
  struct link_map *map = NULL;
  return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "the library";
}

fy_function *fy_library_function(void *library, const char *name) {
  union {
    void *object;
    fy_function *function;
  } symbol = {dlsym(library, name)};
  return symbol.function;
}
