// What the CUDA and HIP fronts see of the engine. Handles are the driver's, results are written
// through `out` pointers only on success, and everything runs inside DRIVER_CALL.
#ifndef STANDIN_ENGINE_H
#define STANDIN_ENGINE_H

#include "standin/standin.h"

#define EXPORTED __attribute__((visibility("default")))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// Both vendors number these alike. HIP has neither STUB_LIBRARY nor NOT_PERMITTED.
enum {
  OK = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  DEINITIALIZED = STANDIN_DEINITIALIZED,
  STUB_LIBRARY = 34,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  INVALID_PTX = 218,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_READY = 600,
  LAUNCH_TIMEOUT = 702,
  CONTEXT_IS_DESTROYED = 709,
  ALREADY_REGISTERED = 712,
  NOT_REGISTERED = 713,
  NOT_PERMITTED = 800,
  NOT_SUPPORTED = 801,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
  CAPTURE_ISOLATION = 905,
  CAPTURED_EVENT = 907,
  UNKNOWN = 999,
};

// Each front defines this. `name` is FERRY_STANDIN, or empty.
standin_personality front_personality(const char *name);
const standin_personality *personality(void);

enum call_traits {
  PLAIN = 0,
  ANYTIME = 1 << 0,    // Needs no initialisation.
  ON_DEVICE = 1 << 1,  // Reports a lasting fault.
  CREATES = 1 << 2,    // An injected failure is a lack of memory.
  UNDOES = 1 << 3,     // Takes effect even when it reports an injected failure or a fault.
  INFALLIBLE = 1 << 4, // Is neither counted nor failed.
  FOR_XLA = 1 << 5,    // Is XLA's, whoever makes it.
};

// Evaluates `body` under the engine's lock, unless the call is refused or made to fail.
#define DRIVER_CALL(traits, body) NAMED_CALL(__func__, traits, body)
#define NAMED_CALL(name, traits, body)                                                             \
  call_leave(call_enter((name), (traits), __builtin_return_address(0)) ? (body) : OK)
bool call_enter(const char *name, unsigned traits, const void *return_address);
int call_leave(int status);
bool called_by_xla(void);

void *allocate_zeroed(size_t bytes);
// Gives the array room for one more element than its `count`.
void *make_room(void *array, size_t count, size_t element_bytes);

#define GIVE(out, type, value) call_give((out), &(type){(value)}, sizeof(type))
int call_give(void *out, const void *value, size_t bytes);

// Records a violation and returns `status`.
__attribute__((format(printf, 3, 4))) int misuse(int status, standin_misuse kind,
                                                 const char *format, ...);
int misuse_unless_flags(unsigned flags, unsigned known);

// Exports `symbol` as a function that only records a violation. It ignores its arguments, so one
// definition serves every signature.
#define DETECTOR(symbol, body)                                                                     \
  EXPORTED int detect_##symbol(void) __asm__(#symbol);                                             \
  int detect_##symbol(void) {                                                                      \
    return NAMED_CALL(#symbol, ANYTIME, body);                                                     \
  }
int forbid_synchronous_call(void);
int forbid_device_wait(void);
int forbid_memory_operation(void);
int forbid_reset(void);
int forbid_symbol(void);
int not_imitated(const char *what);

int driver_initialize(unsigned flags);
int device_count(void);
int device_check(int device);
int device_name(char *out, int capacity, int device);
int device_bus_id(char *out, int capacity, int device);
int device_total_bytes(size_t *out, int device);
int device_memory_info(size_t *out_free, size_t *out_total);

typedef enum device_attribute {
  ATTRIBUTE_OTHER,
  ATTRIBUTE_PRESENT,
  ATTRIBUTE_MAX_PITCH,
  ATTRIBUTE_PCI_BUS,
} device_attribute;
int device_get_attribute(int *out, device_attribute attribute, int device);

void *context_handle(int device);
int context_retain(void *out, int device);
int context_release(int device);
int context_push(void *handle);
int context_pop(void *out);
int context_set(void *handle);
int context_get(void *out);
int context_get_device(int *out);
int context_set_device(int device);
bool context_is_active(int device);
int context_enable_peer(void *handle);
int context_synchronize(void);
bool context_is_original_device(int device);

typedef enum memory_kind {
  DEVICE_MEMORY,
  PINNED_MEMORY,
  REGISTERED_MEMORY,
} memory_kind;

typedef struct memory_range {
  memory_kind kind;
  int device;
  uintptr_t base;
  size_t bytes;
  bool portable;
} memory_range;

// The vendor's flags for pinned or registered memory, and what they mean.
typedef struct pinning {
  unsigned flags;
  bool portable;
  bool follows_policy; // The thread's memory policy chooses the node.
} pinning;

int memory_allocate(void *out, memory_kind kind, size_t bytes, pinning how);
int memory_register(void *data, size_t bytes, pinning how);
int memory_free(memory_kind kind, uintptr_t base);
const memory_range *memory_range_at(uintptr_t address); // Null for ordinary memory.
char *memory_data(const memory_range *range);           // Where the CPU finds its first byte.

// Device memory that the driver itself owns. Null if there is no room.
const memory_range *memory_allocate_borrowed(int device, size_t bytes);
void memory_release_borrowed(uintptr_t base);

// Virtual memory: addresses, which are never issued again, and device memory put behind them.
int address_reserve_virtual(void *out, size_t bytes, size_t alignment);
int memory_map(uintptr_t base, int device, size_t bytes);

#define ANY_DIRECTION STANDIN_DIRECTIONS

typedef enum source_order {
  READ_IN_STREAM_ORDER,
  READ_DURING_CALL,
  READ_AT_ANY_TIME,
} source_order;

typedef struct copy_request {
  uintptr_t to;
  uintptr_t from;
  size_t bytes;
  source_order order;
} copy_request;

typedef struct copy_rows {
  size_t count;
  size_t to_pitch;
  size_t from_pitch;
  size_t to_offset; // Of the first byte within its row, and not yet added to the address.
  size_t from_offset;
} copy_rows;

int copy_one(void *handle, standin_direction direction, uintptr_t to, uintptr_t from, size_t bytes);
int copy_batch(void *handle, const copy_request *requests, size_t count);
int copy_2d(void *handle, standin_direction direction, copy_request first, copy_rows rows);
int copy_now(uintptr_t to, uintptr_t from, size_t bytes); // Ordered with no stream.
int copy_fill(void *handle, uintptr_t to, unsigned char value, size_t bytes);

// Once this has been called, each operation is also checked for races when it runs.
void order_expect_tasks(void);

int stream_priority_range(int *out_least, int *out_greatest);
int stream_create(void *out, unsigned flags, int priority);
int stream_destroy(void *handle);
int stream_synchronize(void *handle);
int stream_query(void *handle);
int stream_get_device(int *out, void *handle);
int stream_get_context(void *out, void *handle);
int stream_get_id(void *out, void *handle);
int stream_get_priority(int *out, void *handle);
int stream_check_device(void *handle, int device);

// A green context has a handle of its own, beside the one that it has as a context.
int green_create(void *out, int device);
int green_destroy(void *handle);
int green_get_context(void *out, void *handle);
int green_create_stream(void *out, void *handle, unsigned flags, int priority);
int green_of_stream(void *out, void *stream_handle);

// Only a front knows the type of its vendor's callbacks, so it also supplies their caller.
typedef struct stream_callback {
  void (*function)(void);
  void (*call)(void (*function)(void), void *handle, int status, void *argument);
} stream_callback;

int host_function_launch(void *handle, void (*function)(void *), void *argument);
int host_function_add_callback(void *handle, stream_callback callback, void *argument,
                               unsigned flags);

int event_create(void *out, bool sleeps, bool timed);
int event_destroy(void *handle);
int event_record(void *handle, void *stream_handle);
int event_query(void *handle);
int event_synchronize(void *handle);
int event_elapsed_ms(float *out, void *start_handle, void *end_handle);
int event_queue_wait(void *handle, void *stream_handle, unsigned flags);

// Modes and states have the vendors' numbers.
int capture_get_state(void *out, void *stream_handle);
int capture_exchange_mode(void *mode);
bool capture_is_original_mode(const void *mode);

#endif
