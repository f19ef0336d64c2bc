#include "xla/ffi/probe.h"

#include "xla/ffi/dispatch.h"

static _Thread_local XLA_FFI_Handler *subject;
static _Thread_local ferry_error *verdict;

static ferry_error *judge(XLA_FFI_CallFrame *frame, const XLA_FFI_Metadata *metadata) {
  XLA_FFI_Error *error = subject(frame);
  if (error != NULL) {
    return fy_error_wrap(fy_ffi_take_error(frame->api, error, FERRY_INVALID_ARGUMENT),
                         "it failed XLA's call for its metadata");
  }
  XLA_FFI_Api_Version theirs = metadata->api_version;
  XLA_FFI_Api_Version plugins = frame->api->api_version;
  if (theirs.major_version == 0 && theirs.minor_version == 0) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "it gave no FFI version in answer to XLA's call for its metadata");
  }
  if (theirs.major_version != plugins.major_version ||
      theirs.minor_version > plugins.minor_version) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "it reports FFI %d.%d, and the plugin takes nothing newer than its own %d.%d",
                    theirs.major_version, theirs.minor_version, plugins.major_version,
                    plugins.minor_version);
  }
  return NULL;
}

static XLA_FFI_Error *probe(XLA_FFI_CallFrame *frame) {
  XLA_FFI_Metadata *metadata = fy_requested_metadata(frame);
  if (metadata == NULL) {
    return fy_ffi_give_error(frame->api,
                             fy_error(FERRY_UNIMPLEMENTED, FY_PROBE_TARGET " is not for programs"));
  }
  if (subject != NULL && verdict == NULL && frame->api != NULL) {
    verdict = judge(frame, metadata);
  }
  fy_describe_handler(frame->api, metadata);
  return NULL;
}

void (*fy_probe_begin(void (*candidate)(void)))(void) {
  subject = (XLA_FFI_Handler *)candidate;
  return (void (*)(void))probe;
}

ferry_error *fy_probe_end(void) {
  ferry_error *error = verdict;
  subject = NULL;
  verdict = NULL;
  return error;
}
