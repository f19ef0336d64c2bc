// Functions that running programs call by name. See docs/callbacks.md.
//
// A host callback gets its operands and results in host memory. A kernel gets them where they are,
// on the device: see device_call.h. An application registers functions, and a runtime calls them
// through call sites, as libferry_xla's handlers do, or through channels: see channel.h.
#ifndef FERRY_CALLBACK_H
#define FERRY_CALLBACK_H

#include "ferry/buffer.h"
#include "ferry/feed.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ferry_constant_kind {
  FERRY_CONSTANT_SCALAR = 0,
  FERRY_CONSTANT_ARRAY = 1,
  FERRY_CONSTANT_STRING = 2, // Of FERRY_TYPE_U8. A function finds a zero byte after it.
} ferry_constant_kind;

// A value fixed when the program was compiled. It is passed in arrays, so it will never grow.
typedef struct ferry_constant {
  const char *name;
  const void *data;
  size_t count; // Of elements: 1 for a scalar.
  int32_t type; // A ferry_type.
  int32_t kind; // A ferry_constant_kind.
} ferry_constant;

// One call of a function. It and all that it points to are lent until the function returns, for one
// thread at a time. Only the library makes these, so it may grow at the end.
typedef struct ferry_call {
  // A view for each leaf. An operand's covers its live elements, which must not be changed.
  const ferry_view *operands;
  size_t operand_count;
  // Where to write. A result starts at its bounds and uninitialised, unless the program aliases it
  // to an operand: then the two are the same memory.
  const ferry_view *results;
  size_t result_count;

  const ferry_shape *operand_shape;
  const ferry_shape *result_shape;
  const ferry_constant *constants;
  size_t constant_count;
  ferry_device *device;

  // For a kernel, and otherwise null.
  ferry_stream *stream; // Null too where the program has none, as on XLA's CPU.
  const ferry_region *operand_regions;
  const ferry_region *result_regions;
} ferry_call;

// A function runs with no lock held, maybe on several threads at once. Its error fails the program.
typedef ferry_error *ferry_function_fn(void *context, ferry_call *call);

// A host callback that needs none of ferry's types, for ctypes, Numba and the like. It gets the
// `data` of each view. `dims` lists the live sizes of every operand and then the bounds of every
// result, which it may lower on dynamic axes. Returns 0, or the ferry_code to fail with.
typedef int32_t ferry_plain_fn(void *const *operands, void *const *results, int64_t *dims);

typedef struct ferry_function_options {
  size_t struct_size;
  const char *name; // Required: 1 to FERRY_MAX_NAME_BYTES bytes.
  // Exactly one of these three.
  ferry_function_fn *callback;
  ferry_plain_fn *plain_callback;
  ferry_function_fn *kernel;
  void *context;
  // Called once the function is unregistered and its calls have ended, deferred ones included, by
  // the thread that ends the last of these. Not called if registering fails.
  void (*release)(void *context);
} ferry_function_options;

typedef struct ferry_function ferry_function;

// Registers the function for every device, replacing any earlier one of that name. Programs look it
// up at each call, so keep it registered until they have ended. The name is copied; `context` must
// last until `release` is called.
FERRY_API FERRY_CHECKED ferry_error *ferry_function_register(const ferry_function_options *options,
                                                             ferry_function **out_function);

// Frees the handle, and its name unless another function has taken that. Calls that have begun go
// on. Does not block. Accepts null.
FERRY_API void ferry_function_unregister(ferry_function *function);

// Sets a result's live sizes, one for each axis, and updates its view. A size above its bound is an
// error. Elements do not move, so call it before writing them, unless the result is padded or only
// its most major axis changes. ferry zeroes a host callback's padding, but not a kernel's.
FERRY_API FERRY_CHECKED ferry_error *ferry_call_resize_result(ferry_call *call, size_t index,
                                                              const int64_t *dims);

// For a host callback: resizes a result to `value` and copies that in, from any strides. The type
// must be the result's. `value` may overlap the result.
FERRY_API FERRY_CHECKED ferry_error *ferry_call_set_result(ferry_call *call, size_t index,
                                                           const ferry_view *value);

typedef enum ferry_call_kind {
  FERRY_CALL_HOST = 0,
  // A host callback with no results that a stream does not wait for. A device's deferred calls run
  // in order on a thread of ferry's, and before any later host callback there.
  FERRY_CALL_DEFERRED = 1,
  FERRY_CALL_DEVICE = 2,
} ferry_call_kind;

// One place in a program that calls a function.
typedef struct ferry_call_site_options {
  size_t struct_size;
  const char *function;             // Its name, which need not be registered yet.
  const ferry_shape *operand_shape; // Device shapes. Null: no leaves.
  const ferry_shape *result_shape;
  uint64_t kind; // A ferry_call_kind.
  const ferry_constant *constants;
  size_t constant_count;
  // The runtime's own allocator, for a kernel's device scratch. It must be ordered on the call's
  // stream, because the memory is handed back as soon as the kernel returns.
  const ferry_allocator *scratch_allocator;
  // What a kernel will ask ferry for in one call, to be reserved.
  uint64_t pinned_scratch_bytes;
  uint64_t device_scratch_bytes;
  // What ends a call's waits for earlier calls, besides a device fault. A call that gives up has
  // not run its function, unless that was a kernel waiting for scratch.
  int64_t timeout_ns;   // For each call. Zero does not poll: it gives the default, FERRY_FOREVER.
  ferry_cancel *cancel; // Borrowed for as long as the site lives. Default: none.
} ferry_call_site_options;

// Starts the threads for calls like this, and reserves their memory until the manager is trimmed.
// Do it before the program runs: on a GPU a call cannot allocate, so without a reservation it uses
// the pool's idle memory or else unpinned memory. It can wait for the whole device, but is quick
// when the memory is there. Only the shapes, the kind and the scratch sizes count. On the host
// platform, where a call can allocate, this reserves no memory.
FERRY_API FERRY_CHECKED ferry_error *ferry_calls_reserve(ferry_device *device,
                                                         const ferry_call_site_options *options);

// The same with an owner, such as a compiled program: a trim leaves this much memory in place for
// as long as the reservation lives. Destroying it frees nothing until the next trim, does not
// block, and accepts null.
typedef struct ferry_call_reservation ferry_call_reservation;

FERRY_API FERRY_CHECKED ferry_error *
ferry_call_reservation_create(ferry_device *device, const ferry_call_site_options *options,
                              ferry_call_reservation **out_reservation);
FERRY_API void ferry_call_reservation_destroy(ferry_call_reservation *reservation);

// For a program's thread: copies a little device memory to `host` behind the work on `stream`, and
// waits for that. It never allocates: the bytes pass through the memory reserved for calls, or the
// pool's, if some is idle, and otherwise go to `host` directly. A GPU needs a stream.
FERRY_API FERRY_CHECKED ferry_error *ferry_calls_fetch(ferry_device *device, ferry_stream *stream,
                                                       void *host, const void *data, size_t bytes);

// Blocks until the deferred calls made on the device so far have returned. Then gives the first of
// their failures that it has not given before; each failure goes to the log hook as well. It is
// refused inside a deferred call or a completion.
FERRY_API FERRY_CHECKED ferry_error *ferry_calls_wait(ferry_device *device, int64_t timeout_ns,
                                                      ferry_cancel *cancel);

// The hook owns `failure`. It runs on a thread of ferry's, before the deferred call counts as
// having returned, and must not block.
typedef void ferry_failure_fn(void *context, ferry_error *failure);

// Sends the failures of the device's deferred calls to `hook`, in place of both the log hook and
// ferry_calls_wait. Null undoes that. A failure already on its way may still reach the hook that
// was replaced. Does not block.
FERRY_API FERRY_CHECKED ferry_error *
ferry_calls_set_failure_hook(ferry_device *device, ferry_failure_fn *hook, void *context);

// The state for one call site, worked out ahead of its calls. It serves one thread at a time, on
// any device, and keeps no function or device alive.
typedef struct ferry_call_site ferry_call_site;

// Copies the name, the constants and the allocator, and retains the shapes.
FERRY_API FERRY_CHECKED ferry_error *ferry_call_site_create(const ferry_call_site_options *options,
                                                            ferry_call_site **out_site);

// The site's pending deferred calls still run. Accepts null.
FERRY_API void ferry_call_site_destroy(ferry_call_site *site);

// Calls the function. A host callback waits for `stream` once, or not at all if it is deferred, and
// only queues its results there. A kernel waits only to read the sizes of dynamic operands. With a
// null stream the call blocks until it is all done. Any kind also waits while the program is too
// far ahead of its earlier calls, within the site's timeout and cancel. It gives FERRY_NOT_FOUND
// if no function has the name, or else the function's error. After a failure the results are
// invalid.
FERRY_API FERRY_CHECKED ferry_error *
ferry_call_site_run(ferry_call_site *site, ferry_device *device, ferry_stream *stream,
                    const ferry_region *operands, size_t operand_count, const ferry_region *results,
                    size_t result_count);

#ifdef __cplusplus
}
#endif

#endif
