#include "callback/function.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/mutex.h"
#include "base/sized.h"

_Atomic uint64_t fy_function_generation = 1;

static fy_mutex mutex;
static void *functions;

static int compare(const void *left, const void *right) {
  const ferry_function *a = left;
  const ferry_function *b = right;
  return strcmp(a->options.name, b->options.name);
}

ferry_error *fy_function_check_name(const char *name) {
  if (name == NULL || name[0] == '\0') {
    return fy_error(FERRY_INVALID_ARGUMENT, "the function's name is %s", name ? "empty" : "null");
  }
  if (strnlen(name, FERRY_MAX_NAME_BYTES + 1) > FERRY_MAX_NAME_BYTES) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the function's name \"%.32s...\" is above the limit of %d bytes", name,
                    FERRY_MAX_NAME_BYTES);
  }
  return NULL;
}

static ferry_error *check_options(const ferry_function_options *options) {
  FY_TRY(fy_function_check_name(options->name));
  int bodies =
      (options->callback != NULL) + (options->plain_callback != NULL) + (options->kernel != NULL);
  if (bodies != 1) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "the function \"%s\" sets %d of callback, plain_callback and kernel, and must "
                    "set exactly one",
                    options->name, bodies);
  }
  return NULL;
}

ferry_error *ferry_function_register(const ferry_function_options *options,
                                     ferry_function **out_function) {
  FY_REQUIRE(options);
  FY_REQUIRE(out_function);
  ferry_function_options known;
  FY_TRY(fy_sized_read("ferry_function_options", &known, sizeof known, options));
  FY_TRY(check_options(&known));
  fy_fork_watch();
  FY_TRY(fy_fork_check());

  size_t name_bytes = strlen(known.name) + 1;
  ferry_function *function = malloc(sizeof *function + name_bytes);
  if (function == NULL) {
    return fy_out_of_memory();
  }
  *function = (ferry_function){.options = known, .users = 1, .memory_users = 1};
  function->options.name = memcpy(function + 1, known.name, name_bytes);

  fy_lock(&mutex);
  ferry_function **node = tsearch(function, &functions, compare);
  if (node != NULL) {
    *node = function;
    atomic_fetch_add(&fy_function_generation, 1);
  }
  fy_unlock(&mutex);
  if (node == NULL) {
    free(function);
    return fy_out_of_memory();
  }
  *out_function = function;
  return NULL;
}

void ferry_function_unregister(ferry_function *function) {
  if (function == NULL || fy_in_forked_child) {
    return;
  }
  fy_lock(&mutex);
  ferry_function **node = tfind(function, &functions, compare);
  if (node != NULL && *node == function) {
    tdelete(function, &functions, compare);
    atomic_fetch_add(&fy_function_generation, 1);
  }
  fy_unlock(&mutex);
  fy_function_end_use(function);
}

static void release_memory(ferry_function *function) {
  if (function != NULL && atomic_fetch_sub(&function->memory_users, 1) == 1) {
    free(function);
  }
}

void fy_function_retire(ferry_function *function) {
  if (function->options.release != NULL) {
    function->options.release(function->options.context);
  }
  release_memory(function);
}

void fy_function_link_refresh(fy_function_link *link, const char *name) {
  release_memory(link->function);
  ferry_function key = {.options.name = name};
  fy_lock(&mutex);
  ferry_function **node = tfind(&key, &functions, compare);
  *link = (fy_function_link){atomic_load(&fy_function_generation), node ? *node : NULL};
  if (link->function != NULL) {
    atomic_fetch_add(&link->function->memory_users, 1);
  }
  fy_unlock(&mutex);
}

void fy_function_link_free(fy_function_link *link) {
  release_memory(link->function);
}
