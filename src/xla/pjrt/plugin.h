// Loading a PJRT plugin, and calling it.
#ifndef FY_XLA_PJRT_PLUGIN_H
#define FY_XLA_PJRT_PLUGIN_H

#include <pjrt_c_api.h>

#include "base/error.h"
#include "ferry/manager.h"

// Calls the plugin's `function` with the function's own struct, and gives a ferry error.
#define FY_PJRT_CALL(api, function, args)                                                          \
  ((args)->struct_size = function##_Args_STRUCT_SIZE, fy_plugin_error((api), (api)->function(args)))

// The same for a call with no outputs, given the struct's fields.
#define FY_PJRT_DO(api, function, ...)                                                             \
  fy_plugin_error((api), (api)->function(&(function##_Args){                                       \
                             .struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__}))

// The same for freeing something, where nothing could make up for a failure.
#define FY_PJRT_FREE(api, function, ...) ferry_error_destroy(FY_PJRT_DO(api, function, __VA_ARGS__))

// Opens, checks and initializes the plugin.
FERRY_CHECKED ferry_error *fy_plugin_load(const char *path, const PJRT_Api **out_api);

FERRY_CHECKED ferry_error *fy_plugin_register_handlers(const PJRT_Api *api,
                                                       ferry_platform platform);

// Takes `error`, which may be null.
FERRY_CHECKED ferry_error *fy_plugin_error(const PJRT_Api *api, PJRT_Error *error);

// Takes `event`, which may be null, waits for it and gives its error.
FERRY_CHECKED ferry_error *fy_plugin_await(const PJRT_Api *api, PJRT_Event *event);

#endif
