// libferry_xla: compiling and running programs on a PJRT plugin. See docs/pjrt.md.
//
// The rules at the top of ferry.h hold here too. An error that comes from the plugin keeps the
// plugin's code and message. A library that was built without PJRT's header gives
// FERRY_UNIMPLEMENTED, and says what to install. Like a manager, a client does not survive fork().
#ifndef FERRY_PJRT_H
#define FERRY_PJRT_H

#include "ferry/buffer.h"
#include "ferry/channel.h"

#ifdef __cplusplus
extern "C" {
#endif

// One of the plugin's own options. Its value is `text` or `integers` if one of those is not null,
// and otherwise `number`. These are passed in arrays, so the struct will never grow.
typedef struct ferry_pjrt_setting {
  const char *name;
  ferry_type type; // Of `number`: FERRY_TYPE_PRED, FERRY_TYPE_F32 or, by default, FERRY_TYPE_S64.
  double number;
  const char *text;
  const int64_t *integers;
  size_t integer_count;
} ferry_pjrt_setting;

typedef struct ferry_pjrt_client_options {
  size_t struct_size;
  ferry_manager *manager; // Must outlive the client. Default: the platform's shared manager.
  const ferry_pjrt_setting *settings;
  size_t setting_count;
} ferry_pjrt_client_options;

// A plugin's devices, each paired with one of a manager's.
typedef struct ferry_pjrt_client ferry_pjrt_client;

// Loads the plugin for the rest of the process, registers ferry's handlers with it and binds its
// devices, and blocks while it does. `options` may be null. FERRY_NOT_FOUND means that the library
// did not load. FERRY_FAILED_PRECONDITION means that the plugin lacks something, or that another
// client of its platform has another manager.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_client_create(const char *plugin_path, const ferry_pjrt_client_options *options,
                         ferry_pjrt_client **out_client);

// Blocks until its executions have ended. No other thread may be using the client, and a function
// that its programs call must not do this. Gives FERRY_FAILED_PRECONDITION, with the client intact,
// while an executable, execution or result of it is held. Accepts null.
FERRY_API FERRY_CHECKED ferry_error *ferry_pjrt_client_destroy(ferry_pjrt_client *client);

// The client's devices, in the plugin's order. The manager owns them. Null for an index past the
// last that both the plugin and the manager have.
FERRY_API ferry_device *ferry_pjrt_client_device(const ferry_pjrt_client *client, size_t index);

// A compiled program, loaded on one client.
typedef struct ferry_pjrt_executable ferry_pjrt_executable;

typedef struct ferry_pjrt_compile_options {
  size_t struct_size;
  // How many of the client's first devices run it together. Default: any one, chosen at each run.
  uint64_t replicas;
  // A serialized xla.CompileOptionsProto, merged over ferry's own.
  const void *xla_options;
  size_t xla_options_bytes;
} ferry_pjrt_compile_options;

// Compiles StableHLO text or bytecode whose entry is `main`, and blocks while it does. `options`
// may be null. A bad program gives the plugin's error.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_executable_compile(ferry_pjrt_client *client, const void *program, size_t bytes,
                              const ferry_pjrt_compile_options *options,
                              ferry_pjrt_executable **out_executable);

// Gives bytes, for the caller to free(), that the same plugin can load in another process.
// Blocks while the plugin writes them.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_executable_serialize(const ferry_pjrt_executable *executable, void **out_data,
                                size_t *out_bytes);

// Blocks while the plugin loads the bytes, which hold machine code: trust their source. Those that
// ferry did not save give FERRY_INVALID_ARGUMENT, and those cut short or damaged FERRY_DATA_LOSS.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_executable_deserialize(ferry_pjrt_client *client, const void *data, size_t bytes,
                                  ferry_pjrt_executable **out_executable);

// Executions of it keep running. The plugin may block to unload the program. Accepts null.
FERRY_API void ferry_pjrt_executable_release(ferry_pjrt_executable *executable);

// The plugin's fingerprint of the program and its options, which lives as long as the executable.
// It is `*out_bytes` long, and need not end with a zero byte.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_executable_fingerprint(const ferry_pjrt_executable *executable, const char **out_data,
                                  size_t *out_bytes);

// Tuples of one replica's parameters and results, which live as long as the executable.
FERRY_API const ferry_shape *
ferry_pjrt_executable_parameter_shape(const ferry_pjrt_executable *executable);
FERRY_API const ferry_shape *
ferry_pjrt_executable_result_shape(const ferry_pjrt_executable *executable);

// How many devices an execution uses.
FERRY_API size_t ferry_pjrt_executable_replica_count(const ferry_pjrt_executable *executable);

// A tree, whose leaves each fill one of the program's parameters. It is a buffer on the device or,
// where `buffer` is null, views on the host. These are passed in arrays, so it will never grow.
typedef struct ferry_pjrt_argument {
  ferry_buffer *buffer;
  // An accepted execution takes over the caller's reference to `buffer`, however it ends. If that
  // was the last reference to an earlier result, the program may reuse the memory.
  bool donate;
  const ferry_view *leaves;
  size_t leaf_count;
} ferry_pjrt_argument;

typedef struct ferry_pjrt_execute_options {
  size_t struct_size;
  ferry_device *device; // For a program compiled with no `replicas`. Default: the client's first.
  int64_t launch_id;    // Identifies the run among its replicas; 32 bits. Default: a new one.
  // The host callbacks behind the program's sends and receives. Each replica gets channels of its
  // own. Plugins take these only for a program that was compiled with `replicas`.
  const ferry_channels_options *const *channels;
  size_t channels_count;
  // The longest wait with no send or receive ending. Default: FERRY_XLA_DEFAULT_TIMEOUT_NS.
  int64_t channel_timeout_ns;
} ferry_pjrt_execute_options;

// One run of an executable, and then its error or its results.
typedef struct ferry_pjrt_execution ferry_pjrt_execution;

// Checks the arguments, uploads those on the host, and queues the program behind the earlier ones
// on its devices. It blocks for the uploads alone, whose allocation can wait for the whole device.
// `arguments` are the first replica's, then the second's, and so on; a mismatch with the parameters
// is FERRY_INVALID_ARGUMENT. The execution retains the buffers, which must be ready, and unchanged
// until it ends. Views and `options`, which may be null, are not needed after the call.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_execution_start(ferry_pjrt_executable *executable, const ferry_pjrt_argument *arguments,
                           size_t count, const ferry_pjrt_execute_options *options,
                           ferry_pjrt_execution **out_execution);

// Blocks, and succeeds once the program has ended, well or not. FERRY_DEADLINE_EXCEEDED and
// FERRY_CANCELLED mean that it is still queued or running.
FERRY_API FERRY_CHECKED ferry_error *ferry_pjrt_execution_wait(ferry_pjrt_execution *execution,
                                                               int64_t timeout_ns,
                                                               ferry_cancel *cancel);

// Blocks until the program has ended, then gives its error, or hands over a buffer for each result
// of each replica in turn, for the caller to release. `count` is the result shape's children times
// the replicas, or 0 to leave the results where they are. Taking the results twice gives
// FERRY_FAILED_PRECONDITION.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_execution_take_results(ferry_pjrt_execution *execution, ferry_buffer **out_results,
                                  size_t count);

// The program goes on regardless, and results that were not taken are released. Does not wait for
// it. Accepts null.
FERRY_API void ferry_pjrt_execution_release(ferry_pjrt_execution *execution);

#ifdef __cplusplus
}
#endif

#endif
