// This registers FFI handlers with a plugin: ferry's own, and those of the caller.
#ifndef FY_XLA_PJRT_HANDLERS_H
#define FY_XLA_PJRT_HANDLERS_H

#include "xla/pjrt/client.h"

// Registers ferry's own handlers for the client's platform.
FERRY_CHECKED ferry_error *fy_client_register_handlers(const ferry_pjrt_client *client);

#endif
