// An FFI handler that does nothing, to measure what XLA itself spends on a custom call.
#include <stddef.h>

#include <xla/ffi/api/c_api.h>

XLA_FFI_Error *empty_handler(XLA_FFI_CallFrame *frame);

XLA_FFI_Error *empty_handler(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start != NULL &&
      frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){.struct_size = XLA_FFI_Api_Version_STRUCT_SIZE,
                                                  .major_version = XLA_FFI_API_MAJOR,
                                                  .minor_version = XLA_FFI_API_MINOR};
    metadata->traits = 0;
  }
  return NULL;
}
