// The engine's insides. One lock guards all of it. There is no device thread: work runs on
// whichever thread waits for it, so a seed replays exactly and an idle driver uses no CPU. Only
// host functions have a thread of their own.
#ifndef STANDIN_STATE_H
#define STANDIN_STATE_H

#include <pthread.h>

#include "standin/engine/task.h"

#define MAX_DEVICES 8
#define MAX_STREAMS 1024
#define MAX_CONTEXT_DEPTH 64
#define MAX_PITCH INT32_MAX
#define REMEMBERED_ACCESSES 1024
#define MILLISECOND_NS INT64_C(1000000)

// A context is a device's ordinal, for its primary context, or one of these.
#define NO_CONTEXT (-1)
#define FOREIGN_CONTEXT MAX_DEVICES // On device 0.
#define FIRST_GREEN_CONTEXT (FOREIGN_CONTEXT + 1)
#define MAX_CONTEXTS (FIRST_GREEN_CONTEXT + 64)

typedef struct stream stream;

typedef struct block {
  memory_range range;
  char *data; // Where the CPU finds the bytes.
  bool borrowed;
  bool is_virtual;
  unsigned flags;
  int node;
  size_t pending_uses;
} block;

// A point in a stream, with the points of other streams that are ordered before it.
typedef struct mark {
  size_t references;
  stream *owner;
  uint64_t sequence;
  bool recorded;       // By an event, as an operation of its own,
  int64_t ran_ns;      // which ran at this time.
  size_t host_waiters; // Threads that are synchronizing with that event.
  size_t slots;
  uint64_t clock[];
} mark;

typedef struct operand {
  uintptr_t address;
  size_t bytes;
  char *data;
  block *home; // Null for ordinary memory.
  bool on_host;
  bool staged; // `data` is a private snapshot.
  bool watched;
  uint64_t checksum;
} operand;

typedef struct transfer {
  operand to;
  operand from;
  standin_direction direction;
} transfer;

// What one send hands to one receive.
typedef struct parcel {
  struct parcel *next;
  size_t references;
  stream *sender; // Null until the send is queued.
  uint64_t sequence;
  char *data;
  size_t bytes;
} parcel;

typedef enum operation_kind {
  COPY,
  FILL,
  KERNEL,
  TASK,
  RECORD,
  WAIT,
  STALL,
  HOST_FUNCTION,
} operation_kind;

typedef struct operation {
  struct operation *next;
  operation_kind kind;
  uint64_t ticket; // Its place among the operations of all streams.
  bool dropped;    // By a fault.
  bool released;   // A stall was resumed, or a host function is due.
  bool failed;
  bool by_xla;
  mark *point;
  mark *past; // All that is ordered before it. Null until tasks are expected.
  task *task;
  parcel *parcel;
  unsigned char fill;
  void (*kernel)(void *context, const void *input, void *output);
  void (*function)(void *argument);
  stream_callback callback;
  int callback_status;
  void *argument;
  size_t transfers_done;
  size_t bytes_done; // Of the next transfer.
  bool backwards;
  size_t transfer_count;
  transfer transfers[];
} operation;

struct task_run {
  stream *target;
  const operation *work;
  bool failed;
};

typedef struct access_record {
  uintptr_t begin;
  uintptr_t end;
  uint64_t sequence;
  bool writes;
  bool by_xla;
  bool by_task;
} access_record;

// The latest accesses of a stream, in the order of their operations.
typedef struct history {
  uint64_t count;
  uint64_t forgotten; // The latest operation with an access that has left `records`.
  access_record records[REMEMBERED_ACCESSES];
} history;

typedef enum capture_state {
  NOT_CAPTURING,
  CAPTURING,
  CAPTURE_RUINED,
} capture_state;

// A slot, which outlives its stream and passes its sequence numbers on to the next.
struct stream {
  size_t slot;
  uint64_t generation;
  uint64_t id; // Never issued again.
  int priority;
  uint64_t turn;    // Which picks its hardware queue.
  bool is_yielding; // To an older copy, which is being run.
  bool alive;
  bool borrowed;
  int context;
  operation *head;
  operation *tail;
  uint64_t queued; // The sequence number of the last operation that was queued,
  uint64_t done;   // that has run,
  uint64_t seen;   // and that some host thread has been told has run.
  uint64_t last_stall;
  uint64_t last_host_function;
  uint64_t last_receive;
  unsigned patience;
  capture_state capture;
  standin_capture_mode capture_mode;
  pthread_t capture_thread;
  graph *captured_graph;
  void *fiber;
  uint64_t clock[MAX_STREAMS];
  history queued_accesses; // Those that were known when their operations were queued.
  history run_accesses[2]; // Those of all operations that have run: ferry's, then XLA's.
};

typedef struct engine_state {
  standin_personality personality;
  standin_settings settings;
  standin_counters counters;
  standin_usage usage;
  bool hosts_xla;
  bool initialized;
  bool forked;
  bool exiting;
  int fault;
  uint64_t copies_pending;
  size_t owned[MAX_CONTEXTS];    // Objects made through the driver, for each context.
  size_t borrowed[MAX_CONTEXTS]; // Those made through the controls, or by XLA.
  size_t slots;
  stream *streams[MAX_STREAMS];
} engine_state;

typedef struct thread_state {
  const char *call;
  int verdict; // What the call returns, whatever its body does.
  bool is_xla; // Of the call in progress.
  bool acts_as_xla;
  bool in_host_function;
  bool exiting;
  int contexts[MAX_CONTEXT_DEPTH];
  size_t depth;
  int original_context;
  standin_capture_mode capture_mode;
} thread_state;

extern engine_state engine;
extern _Thread_local thread_state self;

static inline bool is_hip(void) {
  return engine.personality.vendor == STANDIN_HIP;
}

static inline bool is_hip_from(int major) {
  return is_hip() && engine.personality.major >= major;
}

// lock.c
void lock_initialize(void);
void lock(const char *call);
void unlock(void);
void wake_all(void);
// Waits for wake_all, and returns false if the deadline came first. 0 is no deadline.
bool sleep_until(int64_t deadline_ns);
bool block_until(int64_t deadline_ns); // The same, for a thread that await_blocked counts.
void await_blocked(size_t threads);
int64_t now_ns(void);

// process.c
__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);
void process_watch_thread(void);
void process_note_forked_call(void);
void process_collect_forked_calls(void);

// settings.c
standin_settings settings_from_environment(void);
bool settings_host_xla(void);
void settings_apply(const standin_settings *settings);
uint64_t random_below(uint64_t limit);

// call.c
void call_inject(uint64_t n, int error, bool lasting);

// caller.c
bool caller_is_xla(const void *return_address); // Takes the dynamic loader's lock.
bool caller_is_excused(standin_misuse kind);

// counters.c
#define COUNT(field, amount)                                                                       \
  (self.is_xla ? 0                                                                                 \
               : (engine.counters.field += (amount), thread_counters()->field += (amount),         \
                  call_counters()->field += (amount)))
standin_counters *thread_counters(void);
standin_counters *call_counters(void); // This thread's, for the function that it is in.
void counters_clear(void);
size_t counters_read_tallies(standin_tally *out_tallies, size_t capacity);

// report.c
void report_clear_counters(void);
void report_log(standin_happening what, const stream *where, const transfer *copy);
size_t report_read_log(standin_entry *out_entries, size_t capacity);
size_t report_take_violations(standin_violation *out_violations, size_t capacity);
void report_leaks(void);
void report_verdict(void);

// context.c
int context_current(void);
int context_device(int context);
int context_from_control(int device);
int context_require_own(void);    // The current context must be live and not foreign,
int context_require(int context); // or this one.
void context_start_thread(int context);
void context_check_restored(void);
bool context_are_peers(int device, int other); // A device is its own peer.

// green.c
bool green_is_context(int context);
bool green_is_alive(int context);
int green_device(int context);
int green_lasting_context(int device);

// memory.c
block *memory_new(memory_kind kind, int context, size_t bytes, bool borrowed);
bool memory_describe_pinned(uintptr_t address, standin_pinned_block *out_block);
// An empty range gives an empty operand.
int memory_resolve(operand *out, uintptr_t address, size_t bytes);
int memory_resolve_device(operand *out, uintptr_t address, size_t bytes);

// addresses.c
uintptr_t address_reserve(size_t bytes); // 0 if there is no room.
void address_release(uintptr_t address, size_t bytes);
bool address_is_device(uintptr_t address);

// samples.c
uint64_t sample_checksum(const char *data, size_t bytes);
void sample_poison(char *data, size_t bytes);
void sample_dirty(char *data, size_t bytes);

// copy.c
int copy_launch_kernel(stream *target, const standin_kernel *kernel);

// operation.c
operation *operation_new(operation_kind kind, size_t transfer_count);
void operation_free(operation *work);
void operation_watch(operation *work);
void operation_claim_memory(stream *target, operation *work);
void operation_release_memory(const stream *target, operation *work);
// Does all of it, or a piece, and tells whether it is complete.
bool operation_perform(stream *target, operation *work, bool piecemeal);

// task.c
bool task_perform(stream *target, const operation *work); // Tells whether it succeeded.

// channel.c
parcel *channel_claim(const task *message, stream *target);
void parcel_release(parcel *item);

// graph.c
graph *graph_being_captured(void *stream_handle);
void graph_add_captured(graph *target, task *work);

// order.c
mark *mark_new(stream *owner);
mark *mark_retain(mark *point);
void mark_release(mark *point);
void order_join(stream *waiter, const mark *point);
void order_observe(const mark *point);
mark *order_past(stream *target); // Of the operation that was just queued. May be null.
// These check an access for races and remember it, when its operation is queued and when it runs.
void order_note_queued(stream *target, const operand *range, bool writes);
void order_note_run(stream *target, const operation *work, uintptr_t address, size_t bytes,
                    bool writes);
bool order_is_quiet(const operand *range, bool writes);
const stream *order_unseen_user(const memory_range *range);

// stream.c
void *stream_handle(const stream *target);
stream *stream_new(int context, int priority, bool borrowed);
int stream_create_in(void *out, int context, unsigned flags, int priority);
int stream_find_context(int *out, void *handle);
void stream_retire(stream *target);
int stream_find(stream **out, void *handle);
int stream_find_for_work(stream **out, void *handle);
// The same, but it also takes the legacy default stream.
int stream_find_for_order(stream **out, void *handle);
bool stream_is_default(const void *handle);
stream *stream_legacy(int device);

// hardware.c
uint64_t hardware_free_turn(const stream *added);
stream *hardware_older_in_queue(const stream *target);
bool hardware_holds(const operation *work);
// The oldest copy on `other` that came before the one at the head of `target` and shares its
// engine.
const operation *hardware_older_copy(const stream *target, const stream *other);
uint64_t hardware_backlog(const stream *target, const transfer *copy);
void hardware_add_backlog(const stream *target, const transfer *copy);
void hardware_remove_backlog(const stream *target, const transfer *copy);
uint64_t hardware_peak_backlog(int device, standin_direction direction);
void hardware_clear_peaks(void);

// schedule.c
void schedule_append(stream *target, operation *work);
int schedule_submit(stream *target, operation *work); // Appends, then acts as the schedule says.
void schedule_stir(void);
void schedule_retire_head(stream *target);
bool schedule_advance(stream *target, uint64_t sequence);
stream *schedule_prerequisite(const stream *target);
bool schedule_awaits_peer(const stream *target);
void schedule_resume(stream *target);
void schedule_fault(int error);
void schedule_clear_fault(void);

// wait.c
int64_t watchdog_ns(void);
void wait_note_progress(void);
void wait_note_fault(int error);
int wait_until_done(stream *target, uint64_t sequence);
int wait_for_mark(const mark *point); // These two also count as the host's having seen it.
int wait_for_stream(stream *target);
int wait_poll(const mark *point, unsigned *patience);
int wait_for_long_work(int device); // Of the device and its peers.
int wait_for_device(int device, bool promised);

// host_function.c
bool host_functions_pending(void);

// capture.c
void capture_begin(stream *target, standin_capture_mode mode);
bool capture_end(stream *target); // Tells whether the capture survived.
int capture_ruin(stream *target, int status, const char *how);
int capture_check_unsafe_call(void);
void capture_ruin_all(void);

// tsan.c
void tsan_hide(void);
void tsan_reveal(void);
void tsan_acquire(const void *object);
void tsan_release(const void *object);
void tsan_acquire_all_streams(void);
void tsan_perform(stream *target, const operation *work);
void tsan_finish(void);

#endif
