#include "xla/ffi/dispatch.h"

#include "xla/ffi/abort_warnings.h"
#include "xla/ffi/joint_stop.h"
#include "xla/ffi/sites.h"

void fy_describe_handler(const XLA_FFI_Api *api, XLA_FFI_Metadata *metadata) {
  // XLA refuses a handler whose version is newer than its own, or much older.
  int minor = api != NULL ? api->api_version.minor_version : FY_FFI_OLDEST_MINOR;
  metadata->api_version = (XLA_FFI_Api_Version){
      .struct_size = XLA_FFI_Api_Version_STRUCT_SIZE,
      .major_version = 0,
      .minor_version = minor < FY_FFI_NEWEST_MINOR ? minor : FY_FFI_NEWEST_MINOR};
  metadata->traits = 0;
}

FY_FAILURE static ferry_error *unanswered(const XLA_FFI_Api *api, XLA_FFI_Error *error,
                                          const char *subject) {
  return fy_error_wrap(fy_ffi_take_error(api, error, FERRY_FAILED_PRECONDITION),
                       "XLA gave no %s; is the handler registered for the right platform? XLA says",
                       subject);
}

static ferry_error *read_run(fy_call *call) {
  const XLA_FFI_Api *api = call->frame->api;
  if (api->struct_size < XLA_FFI_STRUCT_SIZE(XLA_FFI_Api, XLA_FFI_DeviceOrdinal_Get)) {
    return fy_error(FERRY_UNIMPLEMENTED,
                    "this XLA is too old: its FFI, %d.%d, has no device numbers",
                    api->api_version.major_version, api->api_version.minor_version);
  }
  XLA_FFI_DeviceOrdinal_Get_Args ordinal = {
      .struct_size = XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, .ctx = call->frame->ctx};
  XLA_FFI_Error *error = api->XLA_FFI_DeviceOrdinal_Get(&ordinal);
  if (error != NULL) {
    return unanswered(api, error, "device ordinal");
  }
  XLA_FFI_RunId_Get_Args run = {.struct_size = XLA_FFI_RunId_Get_Args_STRUCT_SIZE,
                                .ctx = call->frame->ctx};
  error = api->XLA_FFI_RunId_Get(&run);
  if (error != NULL) {
    return unanswered(api, error, "run ID");
  }
  fy_run_enter(&call->run, run.run_id, ordinal.device_ordinal);
  return NULL;
}

static ferry_error *read_stream(fy_call *call) {
  const XLA_FFI_Api *api = call->frame->api;
  XLA_FFI_Stream_Get_Args stream = {.struct_size = XLA_FFI_Stream_Get_Args_STRUCT_SIZE,
                                    .ctx = call->frame->ctx};
  XLA_FFI_Error *error = api->XLA_FFI_Stream_Get(&stream);
  if (error != NULL) {
    return unanswered(api, error, "stream");
  }
  call->stream = stream.stream;
  return NULL;
}

static inline ferry_error *execute_in_run(fy_site *site, fy_call *call) {
  fy_run_link_join(&site->run, &call->run, call->device, &site->attributes, call->target->is_write);
  bool is_joint = fy_is_joint(call);
  if (is_joint) {
    fy_joint_enter_call(call);
  }
  // A callback can run a program on this thread, so calls nest.
  const fy_run *outer = *site->current_run;
  *site->current_run = &call->run;
  ferry_error *error = call->target->execute(site->state, call);
  *site->current_run = outer;
  if (is_joint) {
    fy_joint_leave_call(call);
  }
  return error;
}

static ferry_error *execute_at(fy_site *site, fy_call *call) {
  call->joint = site->joint;
  ferry_error *error = fy_devices_enter(&site->binding, call);
  if (error == NULL) {
    // A stop point has no name to tell its launch by, so it must not claim one.
    error = call->target->is_stop_point ? call->target->execute(site->state, call)
                                        : execute_in_run(site, call);
    fy_devices_leave(call);
  }
  if (error != NULL && !call->has_finished_run) {
    if (fy_is_awaited(call)) {
      fy_warn_of_failure(call, error);
    }
    error = fy_call_explain(call, error);
    fy_sequence_note_failure(&call->run, error);
    if (fy_is_joint(call)) {
      fy_joint_drop_out(call, error);
    }
  }
  return error;
}

static ferry_error *execute(fy_call *call) {
  fy_site *site = NULL;
  ferry_error *error = read_run(call);
  if (error == NULL && call->platform != FERRY_PLATFORM_HOST) {
    error = read_stream(call);
  }
  if (error == NULL) {
    error = fy_site_enter(call, &site);
  }
  if (error != NULL) {
    return fy_error_wrap(error, "%s", call->target->name);
  }
  error = execute_at(site, call);
  fy_site_leave(site);
  return error;
}

// A handler has nothing to do at the stages before execution. A later stage, such as FFI 0.6's
// recording of a command buffer, replaces execution, so success there would silently drop the call.
static XLA_FFI_Error *answer_other_stage(const fy_target *target, const XLA_FFI_CallFrame *frame) {
  if (frame->stage < XLA_FFI_ExecutionStage_EXECUTE) {
    return NULL;
  }
  return fy_ffi_give_error(
      frame->api,
      fy_error(FERRY_UNIMPLEMENTED,
               "%s cannot be recorded into a command buffer, or run at any stage after execution, "
               "and XLA called it at stage %d: register it for execution alone",
               target->name, (int)frame->stage));
}

XLA_FFI_Error *fy_dispatch(const fy_target *target, ferry_platform platform,
                           XLA_FFI_CallFrame *frame) {
  XLA_FFI_Metadata *metadata = fy_requested_metadata(frame);
  if (metadata != NULL) {
    fy_describe_handler(frame->api, metadata);
    return NULL;
  }
  if (frame->stage != XLA_FFI_ExecutionStage_EXECUTE) {
    return answer_other_stage(target, frame);
  }
  // Every field is named, or the compiler would clear the struct with a slow string instruction.
  fy_call call = {.target = target,
                  .frame = frame,
                  .platform = platform,
                  .device = NULL,
                  .device_id = 0,
                  .stream = NULL,
                  .has_entered = false,
                  .has_finished_run = false,
                  .joint = {0, false, false},
                  .run = {0, 0, 0, 0, NULL, NULL, 0, 0, 0, false, NULL},
                  .operands = {"operand", frame->args.args, (size_t)frame->args.size, 0},
                  .results = {"result", frame->rets.rets, (size_t)frame->rets.size, 0}};
  ferry_error *error = execute(&call);
  fy_run_leave(&call.run, error);
  return error ? fy_ffi_give_error(frame->api, error) : NULL;
}
