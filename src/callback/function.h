// Registered functions.
#ifndef FY_CALLBACK_FUNCTION_H
#define FY_CALLBACK_FUNCTION_H

#include "base/registry.h"
#include "ferry/callback.h"

// Its owner and each call in progress hold a use, and `release` is called after the last.
struct ferry_function {
  fy_entry entry;
  ferry_function_options options;
};

extern fy_registry fy_functions;

FERRY_CHECKED ferry_error *fy_function_check_name(const char *name);

// A new use of the function that has the name now, or null.
static inline ferry_function *fy_function_use(fy_link *link, const char *name) {
  return (ferry_function *)fy_link_use(link, &fy_functions, (fy_name){.text = name});
}

#endif
