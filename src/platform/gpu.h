// The one back end behind CUDA and ROCm. A vendor supplies only what truly differs: how its library
// is found, how a device is made current, and how a stream names its device.
#ifndef FY_PLATFORM_GPU_H
#define FY_PLATFORM_GPU_H

#include "platform/gpu_api.h"
#include "platform/library.h"

typedef struct fy_gpu_vendor fy_gpu_vendor;
typedef struct fy_gpu_scope fy_gpu_scope;

typedef struct fy_gpu {
  fy_driver driver;
  const fy_gpu_vendor *vendor;
  void *library;
  fy_gpu_api api;
  unsigned host_memory_type; // The driver's memory type number for pinned memory.
  fy_gpu_device *devices;    // By ordinal.
  atomic_bool has_opened_device;
} fy_gpu;

typedef struct fy_gpu_context {
  fy_context base;
  fy_cuda_context primary;
  atomic_bool refuses_batches;
  // Each is one more than the ID of a stream in the primary context, at the index of its low bits.
  atomic_uint_fast64_t known_streams[8];
} fy_gpu_context;

typedef struct fy_gpu_symbol {
  const char *name;
  size_t offset; // Of its entry in fy_gpu_api.
} fy_gpu_symbol;

#define FY_GPU_SYMBOL(member, name)                                                                \
  { #name, offsetof(fy_gpu_api, member) }

// A hook that takes a scope records its failure in the scope. Hooks marked optional may be null.
struct fy_gpu_vendor {
  ferry_platform platform;
  const char *oldest; // The first release that has every symbol.
  fy_library_search library;
  const fy_gpu_symbol *symbols;
  size_t symbol_count;
  unsigned read_only_flag;   // Registers memory that cannot be written. May be 0.
  unsigned numa_policy_flag; // Makes pinned memory follow the thread's policy, if it would not.
  fy_capabilities capabilities;
  unsigned event_flags[2]; // Indexed by whether the event's waiter sleeps.

  // Gives null for a function that the library lacks.
  fy_function *(*look_up)(fy_gpu_scope *scope, fy_gpu *gpu, const char *name);
  // Fills in what depends on the driver's version.
  void (*adapt)(fy_gpu_scope *scope, fy_gpu *gpu, int version);
  // Called once for each failed call. It may leave either text as it is.
  void (*explain)(const fy_gpu_api *api, fy_gpu_status status, const char **name,
                  const char **meaning);

  void (*retain)(fy_gpu_scope *scope);  // Optional.
  void (*release)(fy_gpu_scope *scope); // Optional.

  // Makes the scope's device current, and sets `has_switched` if `switch_back` has work to do.
  void (*switch_to)(fy_gpu_scope *scope);
  void (*switch_back)(fy_gpu_scope *scope);

  int32_t (*stream_ordinal)(fy_gpu_scope *scope, ferry_stream *stream);
  // Whether ferry can use the stream on the scope's device. The stream is not being captured.
  bool (*owns_stream)(fy_gpu_scope *scope, ferry_stream *stream, fy_stream_facts *out_facts);
  // Like `switch_to`, for the context of a stream that needs its own events. Optional.
  void (*switch_to_stream)(fy_gpu_scope *scope, ferry_stream *stream);
  // Optional. Without it, a stream for copies is like any other.
  void (*create_copy_stream)(fy_gpu_scope *scope, ferry_stream **out_stream);

  // Optional. Returns how many of the copies it queued; the rest must be made one by one.
  size_t (*copy_in_batches)(fy_gpu_scope *scope, ferry_stream *stream, const fy_copy *copies,
                            size_t count);
};

extern const fy_gpu_vendor fy_cuda_vendor;
extern const fy_gpu_vendor fy_rocm_vendor;

// The primitives that queue work on an open device. The rest of the table is empty.
extern const fy_driver fy_gpu_primitives;

// Fills in the primitives for memory.
void fy_gpu_add_memory(fy_driver *driver);

// Loads the vendor's driver unless `slot` has one already, and keeps it in `slot`.
FERRY_CHECKED ferry_error *fy_gpu_load(const fy_gpu_vendor *vendor, _Atomic(fy_gpu *) *slot,
                                       const fy_driver **out_driver);

// Fills one entry of the table. `function` may be null.
void fy_gpu_bind(fy_gpu *gpu, fy_gpu_symbol symbol, fy_function *function);

#endif
