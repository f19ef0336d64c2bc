// The primitives that each platform provides. They hold no policy, take no ferry lock across a
// driver call, and leave the calling thread's context, device and capture mode as they found them.
#ifndef FY_PLATFORM_DRIVER_H
#define FY_PLATFORM_DRIVER_H

#include "base/wait.h"
#include "ferry/stream.h"

typedef struct fy_driver fy_driver;
typedef struct fy_native_event fy_native_event;

// One open device. Each platform extends it.
typedef struct fy_context {
  const fy_driver *driver;
  int32_t ordinal;
  int32_t numa_node; // -1 if unknown.
  uint64_t memory_bytes;
  char name[256];
  char pci_address[20]; // As sysfs writes it. Empty if unknown.
  // Latched by the first error that makes the device unusable. From then on no copy is running, and
  // every primitive that can fail gives this error without calling the driver.
  ferry_cancel fault;
} fy_context;

typedef enum fy_direction {
  FY_HOST_TO_DEVICE,
  FY_DEVICE_TO_HOST,
  FY_DEVICE_TO_DEVICE,
} fy_direction;

typedef struct fy_copy {
  void *destination;
  const void *source;
  size_t bytes; // Never zero.
} fy_copy;

// The differences between platforms that the code above this folder acts on.
typedef struct fy_capabilities {
  bool cpu_addresses_memory;   // The CPU can read and write device memory itself.
  bool allocates_without_wait; // Allocating and freeing never wait for work on the device.
  bool copies_unpinned_memory; // Copies are just as quick and asynchronous without pinning.
  // An event can be waited for or recorded again whatever has become of its stream, and no two
  // streams ever have the same `id`.
  bool events_outlive_streams;
  bool host_waits_lock_events; // A stream cannot wait for an event while a thread does.
} fy_capabilities;

// What the check of a borrowed stream learns.
typedef struct fy_stream_facts {
  uint64_t id;
  bool needs_own_events; // It is in a context that only events made for it can be recorded in.
} fy_stream_facts;

struct fy_driver {
  ferry_platform platform;
  int32_t device_count; // The host platform reports 1, but opens any ordinal.
  fy_capabilities capabilities;
  char version[32];

  ferry_error *(*open)(const fy_driver *driver, int32_t ordinal, fy_context **out_context);
  void (*close)(fy_context *context);

  // These four can wait for the whole device. Memory is aligned to 256 bytes or more, and pinned
  // memory serves every device of the platform. Running out is FERRY_RESOURCE_EXHAUSTED.
  ferry_error *(*device_allocate)(fy_context *context, size_t bytes, void **out_data);
  void (*device_free)(fy_context *context, void *data, size_t bytes);
  ferry_error *(*pinned_allocate)(fy_context *context, size_t bytes, void **out_data);
  void (*pinned_free)(fy_context *context, void *data, size_t bytes);

  // Blocks until all the work that anyone has queued on the device so far has run, and spoils no
  // capture. Null on the host platform, where other libraries queue no work.
  ferry_error *(*await_all_work)(fy_context *context);

  // These two pin the caller's memory for every device of the platform, and undo that. They can
  // wait for the whole device. The range must overlap no pinned memory, which a driver may not
  // detect.
  ferry_error *(*pinned_register)(fy_context *context, void *data, size_t bytes, bool is_read_only);
  void (*pinned_unregister)(fy_context *context, void *data, size_t bytes);

  // Whether the whole range lies in one pinned allocation or registration, whoever made it, that
  // `copy` can reach.
  bool (*is_pinned)(fy_context *context, const void *data, size_t bytes);

  // Queues independent copies, as one batch if the driver can. After a failure some of them may
  // have been queued. With pageable memory the call may wait for the stream.
  ferry_error *(*copy)(fy_context *context, ferry_stream *stream, fy_direction direction,
                       const fy_copy *copies, size_t count);
  ferry_error *(*fill)(fy_context *context, ferry_stream *stream, void *data, uint8_t value,
                       size_t bytes);

  // A stream that is `for_copies` is kept out of the hardware queues that programs use.
  ferry_error *(*stream_create)(fy_context *context, bool for_copies, ferry_stream **out_stream);
  void (*stream_destroy)(fy_context *context, ferry_stream *stream); // The stream must be idle.
  ferry_error *(*stream_synchronize)(fy_context *context, ferry_stream *stream);
  ferry_error *(*stream_wait)(fy_context *context, ferry_stream *stream, fy_native_event *event);

  // Refuses a borrowed stream that is one of the default streams, belongs to another device, or is
  // being captured.
  ferry_error *(*stream_check)(fy_context *context, ferry_stream *stream,
                               fy_stream_facts *out_facts);
  ferry_error *(*stream_ordinal)(const fy_driver *driver, ferry_stream *stream,
                                 int32_t *out_ordinal);

  // These begin and end the calling thread's hold, which hold.h describes. With a stream, `hold`
  // checks it. Both are null on the host platform.
  ferry_error *(*hold)(fy_context *context, ferry_stream *stream);
  void (*let_go)(fy_context *context);

  // Null on a GPU.
  ferry_error *(*launch)(fy_context *context, ferry_stream *stream, void (*kernel)(void *),
                         void *argument);

  // With `sleeps`, a thread that waits for the event yields its CPU; without, it may spin and wakes
  // sooner. `stream` is null unless it needs its own events. Record an event again only once it is
  // known to be complete. Unless events outlive streams, synchronize on one that was recorded on a
  // borrowed stream only while that is still borrowed.
  ferry_error *(*event_create)(fy_context *context, ferry_stream *stream, bool sleeps,
                               fy_native_event **out_event);
  void (*event_destroy)(fy_context *context, fy_native_event *event);
  ferry_error *(*event_record)(fy_context *context, fy_native_event *event, ferry_stream *stream);
  ferry_error *(*event_synchronize)(fy_context *context, fy_native_event *event);
  // Only where events outlive streams.
  ferry_error *(*event_query)(fy_context *context, fy_native_event *event, bool *out_is_complete);
};

// The platform's driver, loaded on first success and kept for the life of the process.
// FERRY_UNAVAILABLE says whether the library or the device is missing.
FERRY_CHECKED ferry_error *fy_driver_load(ferry_platform platform, const fy_driver **out_driver);

#endif
