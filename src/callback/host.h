// The three ways to run a host callback. Each needs an invocation that fy_invocation_place has
// pointed at the program's memory.
#ifndef FY_CALLBACK_HOST_H
#define FY_CALLBACK_HOST_H

#include "callback/deferred.h"
#include "callback/staging.h"

// Zeroes what follows the image of each padded result.
void fy_host_zero_tails(const fy_invocation *invocation);

// Runs the function on the regions themselves, which must be ready and addressable by the CPU.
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

// Runs the function on a copy in pinned memory, with one wait for `stream`.
FERRY_CHECKED ferry_error *fy_host_call_staged(fy_staging *staging, const ferry_function *function,
                                               ferry_stream *stream);

// Queues the call and does not wait for `stream`. It gets its own invocation and use of `function`.
FERRY_CHECKED ferry_error *fy_host_call_deferred(const fy_staging *request,
                                                 ferry_function *function, ferry_stream *stream);

#endif
