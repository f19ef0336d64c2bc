#include "xla/ffi/api.h"

// FFI 0.4 added a code after the message. A newer runtime may write the code and an older one
// ignores it, so this struct has space for it whichever header ferry was built with.
typedef struct error_request {
  XLA_FFI_Error_GetDetails_Args args;
  XLA_FFI_Error_Code space_for_code;
} error_request;

ferry_error *fy_ffi_take_error(const XLA_FFI_Api *api, XLA_FFI_Error *error, ferry_code code) {
  size_t bytes =
      XLA_FFI_STRUCT_SIZE(XLA_FFI_Error_GetDetails_Args, message) + sizeof(XLA_FFI_Error_Code);
  error_request request = {.args = {.struct_size = bytes, .error = error}};
  api->XLA_FFI_Error_GetDetails(&request.args);
  ferry_error *taken = fy_error(code, "%s", request.args.message);
  api->XLA_FFI_Error_Destroy(&(XLA_FFI_Error_Destroy_Args){
      .struct_size = XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, .error = error});
  return taken;
}

XLA_FFI_Error *fy_ffi_give_error(const XLA_FFI_Api *api, ferry_error *error) {
  XLA_FFI_Error *given = api->XLA_FFI_Error_Create(
      &(XLA_FFI_Error_Create_Args){.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE,
                                   .message = ferry_error_message(error),
                                   .errc = (XLA_FFI_Error_Code)ferry_error_code(error)});
  ferry_error_destroy(error);
  return given;
}
