// A signature is a checked copy of a call site's options. Calls only read it, so they can share it.
#ifndef FY_CALLBACK_SIGNATURE_H
#define FY_CALLBACK_SIGNATURE_H

#include <stdatomic.h>

#include "ferry/callback.h"
#include "manager/device.h"

typedef struct fy_signature {
  atomic_size_t references;
  ferry_call_kind kind;
  ferry_shape *operand_shape;
  ferry_shape *result_shape;
  size_t staging_bytes;      // The pinned memory that ferry itself needs for a call on a stream.
  size_t results_offset;     // Where the results start in that memory.
  ferry_allocator allocator; // Zeroed if there is none.
  int64_t timeout_ns;
  ferry_cancel *cancel;
  ferry_cancel *closed; // Set, before any call, by the channels that own the site. Or null.
  const char *name;
  size_t constant_count;
  ferry_constant constants[]; // Followed by all that they and `name` point to.
} fy_signature;

FERRY_CHECKED ferry_error *fy_signature_create(const ferry_call_site_options *options,
                                               fy_signature **out_signature);

fy_signature *fy_signature_retain(fy_signature *signature);
void fy_signature_release(fy_signature *signature);

// Makes the wait that one call uses when it has to wait for earlier calls.
static inline fy_wait fy_signature_wait(const fy_signature *signature, const ferry_device *device) {
  fy_wait wait = fy_device_wait(device, signature->timeout_ns, signature->cancel);
  wait.closed = signature->closed;
  return wait;
}

// Puts the function's name in front of `error`.
FY_FAILURE ferry_error *fy_signature_explain(const fy_signature *signature, ferry_error *error);

#endif
