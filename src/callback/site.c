#include "callback/site.h"

#include <stdlib.h>

#include "base/trace.h"
#include "callback/host.h"
#include "callback/kernel.h"

ferry_error *ferry_call_site_create(const ferry_call_site_options *options,
                                    ferry_call_site **out_site) {
  FY_REQUIRE(options);
  FY_REQUIRE(out_site);
  fy_signature *signature;
  FY_TRY(fy_signature_create(options, &signature));
  ferry_call_site *site = malloc(sizeof *site);
  fy_invocation *invocation = site ? fy_invocation_create(signature) : NULL;
  fy_signature_release(signature);
  if (invocation == NULL) {
    free(site);
    return fy_out_of_memory();
  }
  *site = (ferry_call_site){.invocation = invocation};
  *out_site = site;
  return NULL;
}

void ferry_call_site_destroy(ferry_call_site *site) {
  if (site != NULL) {
    fy_entry_release(site->link.entry);
    fy_invocation_destroy(site->invocation);
    free(site);
  }
}

// The arguments of one call.
typedef struct call_args {
  ferry_device *device;
  ferry_stream *stream;
  const ferry_region *operands;
  size_t operand_count;
  const ferry_region *results;
  size_t result_count;
  bool is_on_host; // The regions are ready, and the CPU can address them.
} call_args;

__attribute__((noinline)) static ferry_error *
dispatch_to_device(fy_invocation *invocation, ferry_function *function, ferry_stream *stream,
                   const ferry_region *operands, const ferry_region *results) {
  fy_staging staging = {.invocation = invocation,
                        .operands = operands,
                        .results = results,
                        .wait = fy_signature_wait(invocation->signature, invocation->call.device)};
  ferry_call_kind kind = invocation->signature->kind;
  if (kind == FERRY_CALL_DEVICE) {
    return fy_kernel_call(&staging, function, stream);
  }
  return kind == FERRY_CALL_DEFERRED && stream != NULL
             ? fy_host_call_deferred(&staging, function, stream)
             : fy_host_call_staged(&staging, function, stream);
}

static inline ferry_error *dispatch(fy_invocation *invocation, ferry_function *function,
                                    const call_args *args) {
  bool wants_kernel = invocation->signature->kind == FERRY_CALL_DEVICE;
  if (wants_kernel != (function->options.kernel != NULL)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "it is a %s, but the program calls it as a %s",
                    wants_kernel ? "host callback" : "kernel",
                    wants_kernel ? "kernel" : "host callback");
  }
  FY_TRY(fy_invocation_place(invocation, args->device, args->operands, args->operand_count,
                             args->results, args->result_count));
  const fy_trace_hooks *trace =
      fy_trace_begin(wants_kernel ? "ferry device call" : "ferry host callback");
  ferry_error *error =
      args->is_on_host && !wants_kernel
          ? fy_host_call_in_place(invocation, function)
          : dispatch_to_device(invocation, function, args->stream, args->operands, args->results);
  fy_trace_end(trace);
  return error;
}

FY_FAILURE static ferry_error *refuse_name(const char *name) {
  return fy_error(FERRY_NOT_FOUND,
                  "this process has no function named \"%s\"; register one before the program "
                  "runs, and keep it until the program ends",
                  name);
}

__attribute__((always_inline)) static inline ferry_error *run(ferry_call_site *site,
                                                              const call_args *args) {
  const fy_signature *signature = site->invocation->signature;
  if (site->is_busy) {
    return fy_error(FERRY_FAILED_PRECONDITION, "\"%s\" has reached the site that is calling it",
                    signature->name);
  }
  ferry_function *function = fy_function_use(&site->link, signature->name);
  if (function == NULL) {
    return refuse_name(signature->name);
  }
  site->is_busy = true;
  ferry_error *error = dispatch(site->invocation, function, args);
  site->is_busy = false;
  fy_entry_end_use(&function->entry);
  return error ? fy_signature_explain(signature, error) : NULL;
}

ferry_error *ferry_call_site_run(ferry_call_site *site, ferry_device *device, ferry_stream *stream,
                                 const ferry_region *operands, size_t operand_count,
                                 const ferry_region *results, size_t result_count) {
  FY_REQUIRE(site);
  FY_REQUIRE(device);
  FY_TRY(fy_fork_check());
  return run(site, &(call_args){device, stream, operands, operand_count, results, result_count,
                                fy_works_in_place(device, stream)});
}

ferry_error *fy_call_site_run_on_host(ferry_call_site *site, ferry_device *device,
                                      const ferry_region *operands, const ferry_region *results) {
  const ferry_call *call = &site->invocation->call;
  return run(site, &(call_args){device, NULL, operands, call->operand_count, results,
                                call->result_count, true});
}
