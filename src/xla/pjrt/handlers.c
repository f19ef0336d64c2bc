#include "xla/pjrt/handlers.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/registry.h"
#include "ferry/xla.h"
#include "xla/ffi/probe.h"

// These two structs declare PJRT's FFI extension, because no package carries its header.
typedef struct ffi_registration {
  size_t struct_size;
  const char *target;
  size_t target_bytes;
  void (*handler)(void);
  const char *platform;
  size_t platform_bytes;
  uint32_t traits;
} ffi_registration;

typedef struct ffi_extension {
  PJRT_Extension_Base base;
  void (*register_type)(void);
  void (*add_user_data)(void);
  PJRT_Error *(*register_handler)(ffi_registration *registration);
} ffi_extension;

// A plugin keeps a target's first handler, and reports success for a second. So ferry remembers the
// caller's, for the rest of the process, in order to refuse one that would never be called.
typedef struct claim {
  fy_entry entry;
  void (*handler)(void);
  char target[];
} claim;

static fy_registry claims;

static const ffi_extension *find_ffi_extension(const PJRT_Api *api) {
  for (const PJRT_Extension_Base *base = api->extension_start; base != NULL; base = base->next) {
    if (base->type == PJRT_Extension_Type_FFI && base->struct_size >= sizeof(ffi_extension)) {
      return (const ffi_extension *)base;
    }
  }
  return NULL;
}

static ferry_error *call_plugin(const PJRT_Api *api, const ferry_xla_handler *handler,
                                uint32_t traits) {
  static const char *const xla_names[] = {[FERRY_PLATFORM_HOST] = "Host",
                                          [FERRY_PLATFORM_CUDA] = "CUDA",
                                          [FERRY_PLATFORM_ROCM] = "ROCM"};
  const ffi_extension *ffi = find_ffi_extension(api);
  if (ffi == NULL) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "it has no FFI extension that can register ferry's handlers");
  }
  ffi_registration registration = {.struct_size = sizeof registration,
                                   .target = handler->target,
                                   .target_bytes = strlen(handler->target),
                                   .handler = handler->execute,
                                   .platform = xla_names[handler->platform],
                                   .platform_bytes = strlen(xla_names[handler->platform]),
                                   .traits = traits};
  return fy_plugin_error(api, ffi->register_handler(&registration));
}

ferry_error *fy_client_register_handlers(const ferry_pjrt_client *client) {
  const ferry_xla_handler *handler;
  for (size_t i = 0; (handler = ferry_xla_get_handler(i)) != NULL; i++) {
    if (handler->platform == client->platform) {
      FY_TRY(call_plugin(client->api, handler, 0));
    }
  }
  return NULL;
}

static bool is_ferrys(const char *target) {
  const ferry_xla_handler *handler;
  for (size_t i = 0; (handler = ferry_xla_get_handler(i)) != NULL; i++) {
    if (strcmp(handler->target, target) == 0) {
      return true;
    }
  }
  return strcmp(target, FY_PROBE_TARGET) == 0;
}

static ferry_error *check_is_acceptable(const PJRT_Api *api, const ferry_xla_handler *handler) {
  ferry_xla_handler probe = {FY_PROBE_TARGET, fy_probe_begin(handler->execute), handler->platform};
  // The probe has been asked by the time that a plugin could object to its second registration.
  ferry_error_destroy(call_plugin(api, &probe, 0));
  return fy_probe_end();
}

static void destroy_claim(fy_entry *entry) {
  free(FY_CONTAINER_OF(entry, claim, entry));
}

static ferry_error *register_callers(const PJRT_Api *api, const ferry_xla_handler *handler,
                                     uint32_t traits) {
  if (is_ferrys(handler->target)) {
    return fy_error(FERRY_ALREADY_EXISTS, "that target is one of ferry's own");
  }
  FY_TRY(check_is_acceptable(api, handler));
  size_t bytes = strlen(handler->target) + 1;
  claim *own = malloc(sizeof *own + bytes);
  if (own == NULL) {
    return fy_out_of_memory();
  }
  fy_name name = {api, handler->platform, memcpy(own->target, handler->target, bytes)};
  own->entry = (fy_entry){.name = name, .destroy = destroy_claim, .uses = 1, .references = 1};
  own->handler = handler->execute;
  fy_entry *rival;
  ferry_error *error = fy_registry_add(&claims, &own->entry, &rival);
  if (rival != NULL && FY_CONTAINER_OF(rival, claim, entry)->handler != handler->execute) {
    error = fy_error(FERRY_ALREADY_EXISTS,
                     "that target has another handler, which a plugin cannot replace");
  }
  error = error ? error : call_plugin(api, handler, traits);
  if (rival != NULL) {
    fy_entry_end_use(rival);
  }
  if (error != NULL || rival != NULL) {
    fy_registry_remove(&claims, &own->entry);
    fy_entry_end_use(&own->entry);
  }
  return error;
}

ferry_error *ferry_pjrt_client_register_handler(ferry_pjrt_client *client, const char *target,
                                                void (*handler)(void), uint32_t traits) {
  FY_REQUIRE(client);
  FY_REQUIRE(target);
  FY_REQUIRE(handler);
  FY_TRY(fy_client_check_process());
  ferry_error *error = register_callers(
      client->api, &(ferry_xla_handler){target, handler, client->platform}, traits);
  return error ? fy_error_wrap(error, "registering a handler for \"%s\"", target) : NULL;
}
