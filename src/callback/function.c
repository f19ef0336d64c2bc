#include "callback/function.h"

#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/sized.h"

fy_registry fy_functions;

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

static void retire(fy_entry *entry) {
  const ferry_function_options *options = &((ferry_function *)entry)->options;
  if (options->release != NULL) {
    options->release(options->context);
  }
}

static void destroy(fy_entry *entry) {
  free(entry);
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
  known.name = memcpy(function + 1, known.name, name_bytes);
  *function =
      (ferry_function){.entry = {{.text = known.name}, retire, destroy, .uses = 1, .references = 1},
                       .options = known};
  ferry_error *error = fy_registry_replace(&fy_functions, &function->entry);
  if (error != NULL) {
    free(function);
    return error;
  }
  *out_function = function;
  return NULL;
}

void ferry_function_unregister(ferry_function *function) {
  if (function != NULL && !fy_in_forked_child) {
    fy_registry_remove(&fy_functions, &function->entry);
    fy_entry_end_use(&function->entry);
  }
}
