// Loading a GPU driver, and opening its devices.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "platform/exit_gate.h"
#include "platform/gpu_scope.h"
#include "platform/numa.h"

static void locate(fy_gpu_scope *scope, fy_gpu_device device, fy_context *context) {
  char bus_id[32] = "";
  if (!FY_GPU_CALL(scope, device_bus_id, bus_id, sizeof bus_id - 1, device)) {
    fy_gpu_ignore_failure(scope);
  }
  fy_pci_address(bus_id, context->pci_address, sizeof context->pci_address);
  context->numa_node = fy_pci_numa_node("/sys/bus/pci/devices", bus_id);
}

static ferry_error *describe_and_retain(fy_context *context) {
  fy_gpu_scope scope = fy_gpu_enter(context, 0);
  fy_gpu_device device = scope.gpu->devices[context->ordinal];
  size_t bytes = 0;
  FY_GPU_CALL(&scope, device_name, context->name, sizeof context->name - 1, device);
  if (FY_GPU_CALL(&scope, device_bytes, &bytes, device)) {
    context->memory_bytes = bytes;
    locate(&scope, device, context);
  }
  if (scope.gpu->vendor->retain != NULL) {
    scope.gpu->vendor->retain(&scope);
  }
  return fy_gpu_leave(&scope);
}

static void free_context(fy_context *context) {
  ferry_error_destroy(atomic_load(&context->fault.reason));
  free(FY_CONTAINER_OF(context, fy_gpu_context, base));
}

static ferry_error *open_device(const fy_driver *driver, int32_t ordinal,
                                fy_context **out_context) {
  if (ordinal < 0 || ordinal >= driver->device_count) {
    return fy_error(FERRY_INVALID_ARGUMENT, "there is no %s device %d; the driver shows %d",
                    ferry_platform_name(driver->platform), ordinal, driver->device_count);
  }
  fy_gpu_context *context = malloc(sizeof *context);
  if (context == NULL) {
    return fy_out_of_memory();
  }
  *context = (fy_gpu_context){.base = {.driver = driver, .ordinal = ordinal}};
  ferry_error *error = describe_and_retain(&context->base);
  if (error != NULL) {
    free_context(&context->base);
    return error;
  }
  // A driver may register more exit handlers with its first context. Should this fail, the gate
  // that was installed on loading still closes.
  if (!atomic_exchange(&FY_CONTAINER_OF(driver, fy_gpu, driver)->has_opened_device, true)) {
    fy_exit_gate_install();
  }
  *out_context = &context->base;
  return NULL;
}

static void close_device(fy_context *context) {
  fy_gpu_scope scope = fy_gpu_enter(context, FY_GPU_TEARDOWN);
  if (scope.gpu->vendor->release != NULL) {
    scope.gpu->vendor->release(&scope);
  }
  fy_gpu_leave_teardown(&scope);
  free_context(context);
}

void fy_gpu_bind(fy_gpu *gpu, fy_gpu_symbol symbol, fy_function *function) {
  struct {
    fy_function *call;
    const char *name;
  } entry = {function, symbol.name};
  memcpy((char *)&gpu->api + symbol.offset, &entry, sizeof entry);
}

// Returns the name of the first missing symbol, or null. A driver failure is left in the scope.
static const char *bind_until_missing(fy_gpu_scope *scope, fy_gpu *gpu) {
  for (size_t i = 0; i < gpu->vendor->symbol_count && scope->error == NULL; i++) {
    fy_gpu_symbol symbol = gpu->vendor->symbols[i];
    fy_function *function = gpu->vendor->look_up(scope, gpu, symbol.name);
    if (function == NULL && scope->error == NULL) {
      return symbol.name;
    }
    fy_gpu_bind(gpu, symbol, function);
  }
  return NULL;
}

static void find_devices(fy_gpu_scope *scope, fy_gpu *gpu) {
  int count = 0;
  if (!FY_GPU_CALL(scope, device_count, &count)) {
    return;
  }
  if (count <= 0) {
    scope->error = fy_error(FERRY_UNAVAILABLE, "%s counts none", gpu->api.device_count.name);
    return;
  }
  gpu->driver.device_count = count;
  gpu->devices = calloc((size_t)count, sizeof *gpu->devices);
  if (gpu->devices == NULL) {
    scope->error = fy_out_of_memory();
    return;
  }
  for (int ordinal = 0; ordinal < count; ordinal++) {
    FY_GPU_CALL(scope, device_get, &gpu->devices[ordinal], ordinal);
  }
}

// A driver that fails to start gives FERRY_UNAVAILABLE, as the remedy is to use another platform.
static ferry_error *no_device(const fy_gpu *gpu, ferry_error *cause) {
  if (cause == fy_out_of_memory()) {
    return cause;
  }
  ferry_error *error = fy_error(FERRY_UNAVAILABLE, "no device for %s in %s: %s",
                                ferry_platform_name(gpu->vendor->platform),
                                fy_library_path(gpu->library), ferry_error_message(cause));
  ferry_error_destroy(cause);
  return error;
}

static ferry_error *start(fy_gpu_scope *scope, fy_gpu *gpu) {
  const char *platform = ferry_platform_name(gpu->vendor->platform);
  ferry_error *error = fy_library_open(gpu->vendor->library, &gpu->library);
  if (error != NULL) {
    return fy_error_wrap(error, "no driver for %s", platform);
  }
  const char *missing = bind_until_missing(scope, gpu);
  if (missing != NULL) {
    return fy_error(FERRY_UNAVAILABLE, "no driver for %s: %s lacks %s; ferry needs %s or later",
                    platform, fy_library_path(gpu->library), missing, gpu->vendor->oldest);
  }

  int version = 0;
  FY_GPU_CALL(scope, init, 0);
  if (FY_GPU_CALL(scope, version, &version)) {
    gpu->vendor->adapt(scope, gpu, version);
  }
  find_devices(scope, gpu);
  if (scope->error != NULL) {
    return no_device(gpu, fy_error_share(scope->error));
  }
  return fy_exit_gate_install() ? NULL : fy_out_of_memory();
}

static ferry_error *load(fy_gpu *gpu) {
  fy_gpu_scope scope = fy_gpu_enter_driver(gpu);
  ferry_error *error = scope.error == NULL ? start(&scope, gpu) : NULL;
  return fy_error_first(error, fy_gpu_leave(&scope));
}

// Threads that arrive together each load a table and all but one discard theirs. This avoids a
// lock, which would be held across the dynamic loader and the driver's slow start.
ferry_error *fy_gpu_load(const fy_gpu_vendor *vendor, _Atomic(fy_gpu *) *slot,
                         const fy_driver **out_driver) {
  fy_gpu *loaded = atomic_load(slot);
  if (loaded == NULL) {
    fy_gpu *gpu = malloc(sizeof *gpu);
    if (gpu == NULL) {
      return fy_out_of_memory();
    }
    *gpu = (fy_gpu){.driver = fy_gpu_primitives, .vendor = vendor};
    gpu->driver.platform = vendor->platform;
    gpu->driver.capabilities = vendor->capabilities;
    gpu->driver.open = open_device;
    gpu->driver.close = close_device;
    fy_gpu_add_memory(&gpu->driver);
    ferry_error *error = load(gpu);
    if (error == NULL && atomic_compare_exchange_strong(slot, &loaded, gpu)) {
      loaded = gpu;
    } else {
      free(gpu->devices);
      free(gpu);
    }
    FY_TRY(error);
  }
  *out_driver = &loaded->driver;
  return NULL;
}
