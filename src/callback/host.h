// The three ways to run a host callback. Each needs an invocation that fy_invocation_place has
// pointed at the program's memory.
#ifndef FY_CALLBACK_HOST_H
#define FY_CALLBACK_HOST_H

#include "callback/deferred.h"
#include "callback/staging.h"

// Zeroes what follows the image of each padded result.
void fy_host_zero_tails(const fy_invocation *invocation);

// On regions that the CPU can address and that are ready.
static inline FERRY_CHECKED ferry_error *fy_host_call_in_place(fy_invocation *invocation,
                                                               const ferry_function *function) {
  ferry_device *device = invocation->call.device;
  if (fy_deferred_are_pending(device)) {
    fy_wait wait = fy_signature_wait(invocation->signature, device);
    FY_TRY(fy_deferred_await(device, &wait));
  }
  FY_TRY(fy_invocation_run(invocation, function));
  if (!invocation->is_plain) {
    fy_host_zero_tails(invocation);
  }
  return NULL;
}

// Through pinned memory, with one wait for `stream`.
FERRY_CHECKED ferry_error *fy_host_call_staged(fy_staging *staging, const ferry_function *function,
                                               ferry_stream *stream);

// With no wait. The call gets an invocation, and a use of the function, of its own.
FERRY_CHECKED ferry_error *fy_host_call_deferred(const fy_staging *request,
                                                 ferry_function *function, ferry_stream *stream);

#endif
