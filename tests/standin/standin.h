// Controls for the stand-in drivers: test-only imitations of libcuda.so.1 and libamdhip64 that run
// work as late and as oddly as the vendors' documents allow, and record each misuse.
//
// Every control is thread-safe, needs no current context, never fails by injection and is left out
// of the counters. Streams are the driver's own handles, so a ferry_stream * will do.
#ifndef FERRY_TESTS_STANDIN_H
#define FERRY_TESTS_STANDIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum standin_vendor {
  STANDIN_CUDA,
  STANDIN_HIP,
} standin_vendor;

// FERRY_STANDIN names one: cuda-12.0, cuda-12.8, cuda-13.0, cuda-stub, hip-5.2, hip-6.3 or hip-7.0.
typedef struct standin_personality {
  const char *name;
  standin_vendor vendor;
  int major; // 0 for the stub.
  int minor;
  bool has_batch_copy;
} standin_personality;

typedef enum standin_schedule {
  STANDIN_LATE,   // Work runs only once it, or something behind it, is waited for or polled often.
  STANDIN_EAGER,  // Work runs before the call that queues it returns.
  STANDIN_RANDOM, // Any call may move any stream on, by part of a copy or by many operations.
} standin_schedule;

// Whether a copy with pageable memory waits for its stream, where the documents leave that open.
typedef enum standin_pageable {
  STANDIN_SOMETIMES_WAITS,
  STANDIN_ALWAYS_WAITS,
  STANDIN_NEVER_WAITS,
} standin_pageable;

// How many hardware queues the vendors' drivers use unless they are told otherwise.
#define STANDIN_CUDA_QUEUES 8
#define STANDIN_HIP_QUEUES 4

// A batch with more members than this is a violation.
#define STANDIN_LARGEST_BATCH 1024

// Each field starts from the variable FERRY_STANDIN_<FIELD>, such as FERRY_STANDIN_SEED=7.
typedef struct standin_settings {
  standin_schedule schedule; // late (the default), eager or random.
  standin_pageable pageable; // sometimes (the default), always or never.
  uint64_t seed;             // The same seed and the same calls give the same run.
  uint64_t devices;          // 2 by default, 8 at most. Set it before the driver is initialised.
  uint64_t device_bytes;     // Each device's memory, 16 GiB by default.
  uint64_t queue_limit;      // Unless 0, queueing blocks on a stream with this much pending.
  uint64_t watchdog_ms;      // A wait with no progress for this long is a deadlock. 30,000.
  // Unless 0, a device's streams take turns at this many queues, on HIP for each priority, and a
  // queue runs its work in the order in which it came. Where its own variable is unset it starts
  // from the vendor's: CUDA_DEVICE_MAX_CONNECTIONS or GPU_MAX_HW_QUEUES.
  uint64_t hardware_queues;
  // Unless 0, an upload or download of this many bytes or more does not start, as if it were slow.
  uint64_t hold_copies_from;
  // A device's uploads run in the order in which they came, and so do its downloads. Only one that
  // is waiting for its own stream is passed.
  bool copy_engines;
  bool peer_access;       // Allocation and free wait for all devices, not only XLA's peers.
  bool foreign_context;   // CUDA threads start with somebody else's context current.
  bool fail_pinning;      // Pinned allocation and registration run out of memory.
  bool forbid_allocation; // Allocating, freeing or (un)registering memory is a violation.
  bool forbid_pageable;   // A copy with pageable memory is a violation.
  bool forbid_leaks;      // check_leaks runs at exit.
} standin_settings;

typedef enum standin_direction {
  STANDIN_HOST_TO_DEVICE,
  STANDIN_DEVICE_TO_HOST,
  STANDIN_DEVICE_TO_DEVICE,
  STANDIN_HOST_TO_HOST,
  STANDIN_DIRECTIONS,
} standin_direction;

typedef struct standin_counters {
  uint64_t calls;
  uint64_t host_waits;     // Stream and event synchronizations, whether or not they had to block.
  uint64_t spinning_waits; // Those on an event without the blocking flag, or on HIP with any other.
  uint64_t polls;          // Stream and event queries.
  uint64_t stream_waits;   // Waits for an event that were queued on a stream.
  uint64_t locked_waits;   // Those that, on HIP, blocked behind a thread's wait for the same event.
  uint64_t event_records;
  uint64_t copy_submissions; // Calls that queued copies. A batch is one.
  uint64_t batch_calls;
  uint64_t batch_members;
  uint64_t copies; // Each member of a batch is one.
  uint64_t pageable_copies;
  uint64_t bytes[STANDIN_DIRECTIONS];
  uint64_t largest_copy_bytes;
  uint64_t fills;
  uint64_t device_allocations;
  uint64_t device_frees;
  uint64_t pinned_allocations; // With registrations.
  uint64_t pinned_frees;
  uint64_t streams_created;
  uint64_t events_created;
  uint64_t
      injected_failures; // Zero after fail_call(n) means that a sweep has passed the last call.
} standin_counters;

// What one thread's calls of one function have added to the counters.
typedef struct standin_tally {
  char function[48]; // Without a suffix such as _v2.
  char thread_name[16];
  int64_t thread; // As gettid gives it.
  standin_counters counters;
} standin_tally;

#define STANDIN_TALLIES 4096

// What was made through the driver's API and is still there.
typedef struct standin_usage {
  uint64_t context_retains;
  uint64_t streams;
  uint64_t events;
  uint64_t device_blocks;
  uint64_t device_bytes;
  uint64_t pinned_blocks;
  uint64_t pinned_bytes;
  uint64_t peak_pinned_bytes; // Since the counters were cleared.
} standin_usage;

// For a pinned block's node, beside a node's number.
#define STANDIN_ANY_NODE (-1)
#define STANDIN_NODE_OF_DEVICE (-2)

typedef struct standin_pinned_block {
  void *base;
  size_t bytes;
  unsigned flags; // As the vendor's function was given them.
  int device;     // The current one at the time.
  // The first node of the allocating thread's memory policy. HIP ignores that without its NumaUser
  // flag, and uses the device's. Registered memory stays where it is, so it has STANDIN_ANY_NODE.
  int node;
  bool is_registered;
} standin_pinned_block;

typedef enum standin_happening {
  STANDIN_COPY_QUEUED,
  STANDIN_COPY_RAN,
  STANDIN_WAIT_ENDED, // A synchronization returned, or a poll said "complete".
} standin_happening;

#define STANDIN_LOG_ENTRIES 4096

// On the late schedule a pipeline shows in `copies_pending`. It is 2 or more when an upload's chunk
// is queued with the one before still in flight, and 1 or more when the wait for a download's chunk
// ends with the next already queued.
typedef struct standin_entry {
  standin_happening what;
  void *stream;
  uint64_t copies_pending; // On all streams, just after this entry.
  standin_direction direction;
  const void *destination;
  const void *source;
  size_t bytes;
  // For an upload or download that is queued: what its copy engine had yet to move, for any stream.
  uint64_t bytes_ahead;
} standin_entry;

typedef enum standin_misuse {
  STANDIN_NOT_INITIALIZED,
  STANDIN_CALL_AFTER_FORK,
  STANDIN_CALL_AFTER_EXIT,
  STANDIN_WRONG_CONTEXT, // None, somebody else's, or another device's.
  STANDIN_NOT_RESTORED,
  STANDIN_UNBALANCED_RETAIN,
  STANDIN_RESET,
  STANDIN_WRONG_SYMBOL,
  STANDIN_BAD_ARGUMENT,
  STANDIN_OUT_OF_BOUNDS,
  STANDIN_WRONG_DIRECTION,
  STANDIN_PAGEABLE_COPY,
  STANDIN_BAD_PITCH,
  STANDIN_DEPENDENT_COPIES,
  STANDIN_BATCH_TOO_LARGE,
  STANDIN_SOURCE_CHANGED,
  STANDIN_DESTINATION_CHANGED,
  STANDIN_UNORDERED_ACCESS,
  STANDIN_FREED_IN_USE,
  STANDIN_BAD_FREE, // Twice, by the wrong address or by the wrong call.
  STANDIN_REGISTERED_TWICE,
  STANDIN_ALLOCATION,
  STANDIN_LEAK,
  STANDIN_EVENT_NOT_RECORDED,
  STANDIN_EVENT_STILL_PENDING,
  STANDIN_EVENT_OUTLIVED_STREAM,
  STANDIN_DEAD_HANDLE,
  STANDIN_DESTROYED_BORROWED,
  STANDIN_DESTROYED_BUSY,
  STANDIN_CALL_FROM_HOST_FUNCTION,
  STANDIN_HOST_FUNCTION_WAITED, // For a tenth of the watchdog's time.
  STANDIN_DEADLOCK,             // Also printed at once. The device then faults, to end every wait.
  STANDIN_DEFAULT_STREAM,
  STANDIN_FORBIDDEN_CALL, // A synchronous copy, a device-wide wait, a stream memory operation.
  STANDIN_QUEUED_IN_CAPTURE,
  STANDIN_CAPTURE_RUINED,
  STANDIN_KERNEL_FAILED, // Also printed at once. The device then faults.
  STANDIN_NOT_IMITATED,  // Also printed at once.
} standin_misuse;

typedef struct standin_violation {
  standin_misuse misuse;
  char message[512];
} standin_violation;

// The host destination of a pending copy reads as STANDIN_POISON, and fresh memory as
// STANDIN_DIRT. Large ranges get them only in windows, which include both ends.
#define STANDIN_POISON 0xDB
#define STANDIN_DIRT 0xCD

// Both vendors give these numbers the same meaning.
#define STANDIN_DEINITIALIZED 4
#define STANDIN_ILLEGAL_ADDRESS 700

// `run` gets addresses that the CPU can use for the two device ranges, either of which may be
// empty. It runs on any thread, and must neither block nor call the driver or these controls.
// A null one copies as much of the input as fits to the output.
typedef struct standin_kernel {
  void (*run)(void *context, const void *input, void *output);
  void *context;
  const void *input;
  size_t input_bytes;
  void *output;
  size_t output_bytes;
} standin_kernel;

typedef enum standin_capture_mode {
  STANDIN_CAPTURE_GLOBAL,
  STANDIN_CAPTURE_THREAD_LOCAL,
  STANDIN_CAPTURE_RELAXED,
} standin_capture_mode;

// For set_current, beside a device's ordinal. HIP has no contexts, and takes them as device 0 and
// the last device.
#define STANDIN_NO_CONTEXT (-1)
#define STANDIN_FOREIGN_CONTEXT (-2)

typedef struct standin_controls {
  standin_personality (*personality)(void);
  standin_settings (*settings)(void);
  void (*configure)(const standin_settings *settings); // Also restarts the random sequence.
  // Back to the environment's settings, with no injection, fault, counts or log. Violations stay.
  void (*reset)(void);

  standin_counters (*counters)(void);
  standin_counters (*thread_counters)(void); // Only the calling thread's calls.
  void (*clear_counters)(void);              // Every thread's, and the log.
  // Splits the counters by thread and function. Gives the first few parts, and returns how many
  // there are. Ends the process if there have been more than STANDIN_TALLIES.
  size_t (*read_tallies)(standin_tally *out_tallies, size_t capacity);
  standin_usage (*usage)(void);
  // The most that the device's copy engine for uploads or downloads has had pending since the
  // counters were cleared, which is the most that a new copy could have found ahead of it.
  uint64_t (*peak_backlog_bytes)(int device, standin_direction direction);
  // False unless the address is in pinned or registered memory.
  bool (*describe_pinned)(const void *address, standin_pinned_block *out_block);
  // Gives the latest entries, oldest first, and returns how many it gave.
  size_t (*read_log)(standin_entry *out_entries, size_t capacity);

  // Clears the violations, gives the first few and returns how many there were. Any that are left
  // at exit are printed, and fail the process.
  size_t (*take_violations)(standin_violation *out_violations, size_t capacity);
  // A violation if anything that usage counts is left.
  void (*check_leaks)(void);
  // Makes a context or device current on this thread, as ferry's caller might have.
  void (*set_current)(int device);
  // A violation unless this thread's context, device and capture mode are as it started, or as
  // set_current left them.
  void (*check_restored)(void);

  // The caller's own streams and memory, such as XLA lends. None of these waits for other streams.
  void *(*stream_create)(int device);
  // In the device's one lasting green context. Null on HIP, and on CUDA before 12.4.
  void *(*green_stream_create)(int device);
  // The device's legacy default stream, for the controls below. It is never destroyed. The driver
  // knows it as 0, and on CUDA also as 1, and allows on it only what orders it: an event's record
  // or wait.
  void *(*default_stream)(int device);
  void (*stream_destroy)(void *stream); // Waits for its work.
  void *(*device_allocate)(int device, size_t bytes);
  void *(*pinned_allocate)(size_t bytes);
  void (*release)(void *memory);

  // These act at once, on whatever the work that has run so far left there.
  void (*peek)(void *host, const void *device, size_t bytes);
  void (*poke)(void *device, const void *host, size_t bytes);

  void (*launch)(void *stream, const standin_kernel *kernel);
  void (*synchronize)(void *stream);
  // Queues a kernel that lasts until resume. Allocation and free wait for it; other streams go on.
  void (*stall)(void *stream);
  void (*resume)(void *stream);
  // Blocks until at least `threads` threads are blocked inside the driver.
  void (*await_blocked)(size_t threads);

  // The caller's own events. A mark is the point that the stream's queue has got to.
  void *(*mark_create)(void *stream);
  void (*mark_destroy)(void *mark);
  void (*mark_queue_wait)(void *mark, void *stream);
  bool (*mark_poll)(void *mark);
  bool (*mark_synchronize)(void *mark); // False after a fault.

  // The capture belongs to the thread that begins it. Ending it tells whether it survived.
  void (*begin_capture)(void *stream, standin_capture_mode mode);
  bool (*end_capture)(void *stream);

  // Fails the nth call from now, counting from 1 over all threads; 0 disarms. Its outputs stay
  // unwritten. An `error` of 0 is "out of memory" for a call that makes something, else "unknown".
  // A call that frees, destroys or restores still takes effect, as nothing could make up for it.
  void (*fail_call)(uint64_t n, int error);
  // A lasting fault of every device, at the nth call from now, or now if n is 0. Copies stop half
  // way, and until reset each call that needs a device gives `error`. STANDIN_DEINITIALIZED fails
  // the other calls too.
  void (*fault)(uint64_t n, int error);

  // With FERRY_STANDIN_XLA=1, calls from NVIDIA's JAX plugin are XLA's. They are held only to the
  // vendor's rules, are neither counted nor failed, and make borrowed objects. A race is reported
  // unless both sides are XLA's. This makes all of a thread's calls XLA's, for testing just that.
  void (*act_as_xla)(bool enabled);
} standin_controls;

// The controls of the stand-in that FERRY_STANDIN names, or null where that is unset, as it is on
// the host platform and on a real GPU. Ends the process if the stand-in cannot be loaded.
const standin_controls *standin_open(void);

#ifdef __cplusplus
}
#endif

#endif
