// These functions and macros load a PJRT plugin and call it.
#ifndef FY_XLA_PJRT_PLUGIN_H
#define FY_XLA_PJRT_PLUGIN_H

#include <pjrt_c_api.h>

#include "base/error.h"
#include "ferry/manager.h"

// Calls the plugin's `function` with `args`, whose size it sets, and gives a ferry error.
#define FY_PJRT_CALL(api, function, args)                                                          \
  ((args)->struct_size = function##_Args_STRUCT_SIZE, fy_plugin_error((api), (api)->function(args)))

// Calls a function that has no outputs, given the fields of its arguments.
#define FY_PJRT_DO(api, function, ...)                                                             \
  fy_plugin_error((api), (api)->function(&(function##_Args){                                       \
                             .struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__}))

// Calls a function that frees something, and drops its error, which the caller could not act on.
#define FY_PJRT_FREE(api, function, ...) ferry_error_destroy(FY_PJRT_DO(api, function, __VA_ARGS__))

// Opens, checks and initializes the plugin.
FERRY_CHECKED ferry_error *fy_plugin_load(const char *path, const PJRT_Api **out_api);

// Checks the version, and that the functions that every client needs are there. A table that passes
// is long enough to hold PJRT_Event_OnReady and PJRT_Executable_NumPartitions, which may be null.
FERRY_CHECKED ferry_error *fy_plugin_check_table(const PJRT_Api *api);

// Checks that the functions that describe a caller's buffer, and wait for it, are there.
FERRY_CHECKED ferry_error *fy_plugin_check_buffer_queries(const PJRT_Api *api);

// Converts the plugin's `error` and destroys it. Accepts null.
FERRY_CHECKED ferry_error *fy_plugin_error(const PJRT_Api *api, PJRT_Error *error);

// Takes the `error` of a call that ferry can do without, and drops it if the plugin lacks that
// call.
FERRY_CHECKED ferry_error *fy_plugin_forgive_unimplemented(ferry_error *error);

// Waits for `event`, destroys it and returns its error. Accepts null.
FERRY_CHECKED ferry_error *fy_plugin_await(const PJRT_Api *api, PJRT_Event *event);

#endif
