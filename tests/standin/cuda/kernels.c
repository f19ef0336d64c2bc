// CUDA's calls for modules and launches. A module's image must be PTX, which is interpreted.
#include <stdlib.h>
#include <string.h>

#include "standin/cuda/front.h"
#include "standin/ptx/ptx.h"

#define MOST_THREADS_PER_BLOCK 1024

struct CUfunc_st {
  struct CUfunc_st *next;
  CUmodule module;
  const ptx_function *code;
};

// Its variables go when it is unloaded, and its code once no task needs that.
struct CUmod_st {
  size_t references;
  int device;
  ptx_module *code;
  CUfunction functions;
  size_t variable_count;
  uintptr_t *variables;
};

typedef struct kernel_task {
  task base;
  CUfunction function;
  ptx_launch launch;
  uint64_t arguments[];
} kernel_task;

static uint64_t allocate_variable(void *context, size_t bytes, char **out_data) {
  CUmodule module = context;
  const memory_range *range = memory_allocate_borrowed(module->device, bytes > 0 ? bytes : 1);
  if (range == NULL) {
    return 0;
  }
  module->variables = make_room(module->variables, module->variable_count, sizeof(uintptr_t));
  *out_data = memory_data(range);
  return module->variables[module->variable_count++] = range->base;
}

static void release_module(CUmodule module) {
  if (--module->references > 0) {
    return;
  }
  for (CUfunction next; module->functions != NULL; module->functions = next) {
    next = module->functions->next;
    free(module->functions);
  }
  if (module->code != NULL) {
    ptx_unload(module->code);
  }
  free(module->variables);
  free(module);
}

static int unload_module(CUmodule module) {
  for (size_t i = 0; i < module->variable_count; i++) {
    memory_release_borrowed(module->variables[i]);
  }
  release_module(module);
  return OK;
}

static int load_module(CUmodule *out, const char *text) {
  int device;
  int status = context_get_device(&device);
  if (status != OK) {
    return misuse(status, STANDIN_WRONG_CONTEXT, "no context is current");
  }
  order_expect_tasks();
  CUmodule module = allocate_zeroed(sizeof *module);
  *module = (struct CUmod_st){.references = 1, .device = device};
  ptx_error error;
  module->code = ptx_load(text, &(ptx_allocator){allocate_variable, module}, &error);
  if (module->code == NULL) {
    (void)unload_module(module);
    (void)not_imitated(error.message);
    return INVALID_PTX;
  }
  return GIVE(out, CUmodule, module);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return DRIVER_CALL(ON_DEVICE | CREATES, load_module(module, image));
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *fatCubin) {
  return DRIVER_CALL(ON_DEVICE | CREATES, load_module(module, fatCubin));
}

CUresult cuModuleUnload(CUmodule hmod) {
  return DRIVER_CALL(ON_DEVICE | UNDOES, unload_module(hmod));
}

static int give_function(CUfunction *out, CUmodule module, const char *name) {
  const ptx_function *code = ptx_find_kernel(module->code, name);
  if (code == NULL) {
    return NOT_FOUND;
  }
  CUfunction function = allocate_zeroed(sizeof *function);
  *function = (struct CUfunc_st){module->functions, module, code};
  module->functions = function;
  return GIVE(out, CUfunction, function);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  return DRIVER_CALL(PLAIN, give_function(hfunc, hmod, name));
}

// Either output may be null.
static int give_variable(CUdeviceptr *out, size_t *out_bytes, CUmodule module, const char *name) {
  ptx_span found;
  if (!ptx_find_variable(module->code, name, &found)) {
    return NOT_FOUND;
  }
  int status = out == NULL ? OK : GIVE(out, CUdeviceptr, found.begin);
  return out_bytes == NULL ? status : GIVE(out_bytes, size_t, found.end - found.begin);
}

CUresult cuModuleGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod, const char *name) {
  return DRIVER_CALL(PLAIN, give_variable(dptr, bytes, hmod, name));
}

// An interpreted kernel has no registers to count, and may have all the shared memory it likes.
CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
  (void)hfunc;
  bool is_limit = attrib == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
  return DRIVER_CALL(PLAIN, GIVE(pi, int, is_limit ? MOST_THREADS_PER_BLOCK : 0));
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  (void)hfunc, (void)attrib, (void)value;
  return DRIVER_CALL(PLAIN, OK);
}

CUresult cuFuncSetCacheConfig(CUfunction hfunc, CUfunc_cache config) {
  (void)hfunc, (void)config;
  return DRIVER_CALL(PLAIN, OK);
}

typedef struct window {
  struct window *next;
  ptx_window memory;
} window;

typedef struct kernel_memory {
  const kernel_task *kernel;
  window *windows;
} kernel_memory;

// XLA carves all its buffers from a few large blocks. Were a block one window, a kernel would seem
// to use everything between its buffers, so each pointer among its arguments starts a new window.
static ptx_window *open_window(void *context, uint64_t address) {
  kernel_memory *seen = context;
  for (window *known = seen->windows; known != NULL; known = known->next) {
    if (known->memory.addresses.begin <= address && address < known->memory.addresses.end) {
      return &known->memory;
    }
  }
  const memory_range *block = memory_range_at(address);
  if (block == NULL) {
    return NULL;
  }
  ptx_span span = {block->base, block->base + block->bytes};
  const ptx_function *code = seen->kernel->function->code;
  for (size_t i = 0; i < ptx_parameter_count(code); i++) {
    ptx_parameter parameter = ptx_parameter_at(code, i);
    if (parameter.bytes == sizeof(uint64_t) && parameter.offset % sizeof(uint64_t) == 0) {
      uint64_t edge = seen->kernel->arguments[parameter.offset / sizeof(uint64_t)];
      span.begin = span.begin < edge && edge <= address ? edge : span.begin;
      span.end = address < edge && edge < span.end ? edge : span.end;
    }
  }
  window *added = allocate_zeroed(sizeof *added);
  const ptx_span nothing = {UINT64_MAX, 0};
  *added = (window){seen->windows,
                    {span, memory_data(block) + (span.begin - block->base), nothing, nothing}};
  seen->windows = added;
  return &added->memory;
}

static size_t span_bytes(ptx_span span) {
  return span.begin < span.end ? span.end - span.begin : 0;
}

static void run_kernel(const task *base, task_run *run) {
  const kernel_task *kernel = (const kernel_task *)base;
  kernel_memory seen = {.kernel = kernel};
  ptx_error error;
  if (!ptx_run(kernel->function->code, &kernel->launch, &(ptx_memory){open_window, &seen},
               &error)) {
    task_fail(run, error.message);
  }
  for (window *next; seen.windows != NULL; seen.windows = next) {
    const ptx_window *used = &seen.windows->memory;
    (void)task_read(run, used->read.begin, span_bytes(used->read));
    (void)task_write(run, used->written.begin, span_bytes(used->written));
    next = seen.windows->next;
    free(seen.windows);
  }
}

static void destroy_kernel(task *base) {
  release_module(((kernel_task *)base)->function->module);
}

static bool is_good_size(const ptx_launch *launch) {
  uint64_t threads = (uint64_t)launch->block[0] * launch->block[1] * launch->block[2];
  return threads > 0 && threads <= MOST_THREADS_PER_BLOCK && launch->grid[0] > 0 &&
         launch->grid[1] > 0 && launch->grid[2] > 0;
}

int kernel_task_new(task **out, const CUDA_KERNEL_NODE_PARAMS *call) {
  ptx_launch launch = {{call->gridDimX, call->gridDimY, call->gridDimZ},
                       {call->blockDimX, call->blockDimY, call->blockDimZ},
                       call->sharedMemBytes,
                       NULL};
  if (call->extra != NULL) {
    return not_imitated("a launch with packed arguments");
  }
  if (call->func == NULL || !is_good_size(&launch)) {
    return misuse(INVALID_VALUE, STANDIN_BAD_ARGUMENT, "the kernel is null, or its size is wrong");
  }
  const ptx_function *code = call->func->code;
  size_t count = ptx_parameter_count(code);
  ptx_parameter last = count > 0 ? ptx_parameter_at(code, count - 1) : (ptx_parameter){0};
  kernel_task *kernel =
      task_new(sizeof *kernel + last.offset + last.bytes, ptx_kernel_name(code), run_kernel);
  for (size_t i = 0; i < count; i++) {
    ptx_parameter parameter = ptx_parameter_at(code, i);
    memcpy((char *)kernel->arguments + parameter.offset, call->kernelParams[i], parameter.bytes);
  }
  kernel->base.destroy = destroy_kernel;
  kernel->function = call->func;
  kernel->launch = launch;
  kernel->launch.arguments = kernel->arguments;
  call->func->module->references++;
  *out = &kernel->base;
  return OK;
}

static int launch_kernel(const CUDA_KERNEL_NODE_PARAMS *call, CUstream stream) {
  task *kernel = NULL;
  int status = kernel_task_new(&kernel, call);
  status = status != OK ? status : stream_check_device(stream, call->func->module->device);
  if (status != OK) {
    task_release(kernel);
    return status;
  }
  return task_submit(stream, kernel);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
  const CUDA_KERNEL_NODE_PARAMS call = {
      f,         gridDimX,       gridDimY,     gridDimZ, blockDimX, blockDimY,
      blockDimZ, sharedMemBytes, kernelParams, extra,    NULL,      NULL};
  return DRIVER_CALL(ON_DEVICE, launch_kernel(&call, hStream));
}

// The attributes let a kernel start before the one ahead has ended, which it need not, or repeat
// the size of its clusters.
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra) {
  const CUDA_KERNEL_NODE_PARAMS call = {f,
                                        config->gridDimX,
                                        config->gridDimY,
                                        config->gridDimZ,
                                        config->blockDimX,
                                        config->blockDimY,
                                        config->blockDimZ,
                                        config->sharedMemBytes,
                                        kernelParams,
                                        extra,
                                        NULL,
                                        NULL};
  return DRIVER_CALL(ON_DEVICE, launch_kernel(&call, config->hStream));
}
