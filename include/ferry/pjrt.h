// libferry_xla: compiling and running programs on a PJRT plugin, and sharing a client with a front
// end that calls the plugin itself. See docs/pjrt.md.
//
// The rules at the top of ferry.h hold here too. An error that comes from the plugin keeps the
// plugin's code and message. A library that was built without PJRT's header gives
// FERRY_UNIMPLEMENTED, and says what to install. Like a manager, a client does not survive fork().
#ifndef FERRY_PJRT_H
#define FERRY_PJRT_H

#include "ferry/buffer.h"
#include "ferry/channel.h"
#include "ferry/infeed.h"
#include "ferry/outfeed.h"

#ifdef __cplusplus
extern "C" {
#endif

// pjrt_c_api.h defines these. It may be included before this header, after it, or not at all.
struct PJRT_Api;
struct PJRT_Buffer;
struct PJRT_Client;
struct PJRT_Device;
struct PJRT_LoadedExecutable;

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

// The same for a client that the caller has made on a plugin that it has initialized. Both are
// borrowed, and must outlive ferry's client. Programs that the caller compiles on it from now on
// can use ferry's custom calls. `options` may be null, and takes no settings. A failure leaves no
// device bound.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_client_adopt(const struct PJRT_Api *api, struct PJRT_Client *handle,
                        const ferry_pjrt_client_options *options, ferry_pjrt_client **out_client);

// Blocks until its executions have ended. Programs that the caller launched itself must have ended
// already. No other thread may be using the client, and neither a completion nor a function that
// its programs call may do this. Gives FERRY_FAILED_PRECONDITION, with the client intact, while an
// executable, execution, result or wrapped buffer of it is held. An adopted PJRT_Client is left as
// it is. Accepts null.
FERRY_API FERRY_CHECKED ferry_error *ferry_pjrt_client_destroy(ferry_pjrt_client *client);

// The client's devices, in the plugin's order. The manager owns them. Null for an index past the
// last that both the plugin and the manager have.
FERRY_API ferry_device *ferry_pjrt_client_device(const ferry_pjrt_client *client, size_t index);

// The plugin's own handles, for calls that ferry does not make. They live as long as the client,
// and the caller destroys none that it did not make. The device is ferry_pjrt_client_device's of
// that index, or null likewise. None of these blocks.
FERRY_API const struct PJRT_Api *ferry_pjrt_client_api(const ferry_pjrt_client *client);
FERRY_API struct PJRT_Client *ferry_pjrt_client_handle(const ferry_pjrt_client *client);
FERRY_API struct PJRT_Device *ferry_pjrt_client_device_handle(const ferry_pjrt_client *client,
                                                              size_t index);

// Registers an XLA_FFI_Handler for the execute stage of the custom call `target`, which is copied,
// with the XLA_FFI_Handler_Traits in `traits`. It serves every client of the plugin until the
// process ends. Register it before compiling or loading a program that calls it. Repeating a
// registration is harmless; one of ferry's own targets, or one that this call has given another
// handler, gives FERRY_ALREADY_EXISTS. The handler must answer XLA's call for its metadata, and
// FERRY_FAILED_PRECONDITION means that it gave an FFI version newer than the plugin's. Does not
// block.
FERRY_API FERRY_CHECKED ferry_error *ferry_pjrt_client_register_handler(ferry_pjrt_client *client,
                                                                        const char *target,
                                                                        void (*handler)(void),
                                                                        uint32_t traits);

typedef struct ferry_pjrt_wrap_options {
  size_t struct_size;
  // Called once ferry no longer needs the PJRT_Buffer, which it may destroy, on the thread that was
  // the last to use it. That may be one of ferry's. Not called if wrapping fails.
  void (*release)(void *context);
  void *release_context;
} ferry_pjrt_wrap_options;

// Waits until `handle` is ready, then gives a buffer over its memory, with its shape and layout,
// for transfers and as an argument. The caller releases that buffer. `handle` is borrowed and must
// be this plugin's. Until ferry lets go of it, it must not be destroyed, and an external reference
// keeps its memory from being freed or donated. `options` may be null.
//
// A buffer whose program failed gives that error, and one that was deleted or donated
// FERRY_FAILED_PRECONDITION, as does a plugin with no functions to describe it. One of another
// client, or in a GPU's host memory, gives FERRY_INVALID_ARGUMENT, and a type or layout that ferry
// lacks FERRY_UNIMPLEMENTED.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_buffer_wrap(ferry_pjrt_client *client, struct PJRT_Buffer *handle,
                       const ferry_pjrt_wrap_options *options, int64_t timeout_ns,
                       ferry_cancel *cancel, ferry_buffer **out_buffer);

// The plugin's buffer behind one of the client's results or wrapped buffers, or null for any other.
// It is lent for as long as the caller holds `buffer`, and must not be deleted or donated. Does not
// block.
FERRY_API struct PJRT_Buffer *ferry_pjrt_buffer_handle(ferry_pjrt_client *client,
                                                       const ferry_buffer *buffer);

// A compiled program, loaded on one client.
typedef struct ferry_pjrt_executable ferry_pjrt_executable;

typedef struct ferry_pjrt_compile_options {
  size_t struct_size;
  // How many copies of it run together. Default: as many as `devices` holds, or else the
  // mhlo.num_replicas of a program with partitions, or else one, on a device chosen at each run.
  uint64_t replicas;
  // A serialized xla.CompileOptionsProto, merged over ferry's own.
  const void *xla_options;
  size_t xla_options_bytes;
  // How many devices each replica is sharded over. Default: the module's mhlo.num_partitions, or
  // else 1. With 1 the module runs whole, and its shardings are ignored.
  uint64_t partitions;
  // The devices of the first replica's partitions, then the second's, and so on. Default: the
  // client's first devices, in that order.
  ferry_device *const *devices;
  size_t device_count;
} ferry_pjrt_compile_options;

// Compiles StableHLO text or bytecode whose entry is `main`, and blocks while it does. `options`
// may be null. A bad program gives the plugin's error. FERRY_INVALID_ARGUMENT means that the
// module, the options and the client disagree about devices. A program with XLA's own infeed or
// outfeed operation, which nothing could serve, gives FERRY_UNIMPLEMENTED.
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
// do not begin with the whole of ferry's header give FERRY_INVALID_ARGUMENT, and those cut short
// behind it or damaged FERRY_DATA_LOSS. XLA's own infeed and outfeed are refused here too.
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

// Tuples of one device's parameters and results, which live as long as the executable. With
// partitions they have the shapes of the shards.
FERRY_API const ferry_shape *
ferry_pjrt_executable_parameter_shape(const ferry_pjrt_executable *executable);
FERRY_API const ferry_shape *
ferry_pjrt_executable_result_shape(const ferry_pjrt_executable *executable);

// How many devices an execution uses, so with partitions each of them counts.
FERRY_API size_t ferry_pjrt_executable_replica_count(const ferry_pjrt_executable *executable);

// How many of those devices share one replica.
FERRY_API size_t ferry_pjrt_executable_partition_count(const ferry_pjrt_executable *executable);

// The devices in the order of the arguments and results. The manager owns them. Null for an index
// past the last, and for a program whose device is chosen at each run.
FERRY_API ferry_device *ferry_pjrt_executable_device(const ferry_pjrt_executable *executable,
                                                     size_t index);

// The plugin's executable, which lives as long as ferry's and must not be destroyed or deleted.
// What the caller launches with it is not ordered against ferry's executions.
FERRY_API struct PJRT_LoadedExecutable *
ferry_pjrt_executable_handle(const ferry_pjrt_executable *executable);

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
  ferry_device *device; // For a program that has no devices yet. Default: the client's first.
  int64_t launch_id;    // Identifies the run among its replicas; 32 bits. Default: a new one.
  // The host callbacks behind the program's sends and receives. Each device gets channels of its
  // own. Plugins take these only for a program that was given its devices when it was compiled.
  const ferry_channels_options *const *channels;
  size_t channels_count;
  // The longest wait with no send or receive ending. Default: FERRY_XLA_DEFAULT_TIMEOUT_NS.
  int64_t channel_timeout_ns;
  // If the execution fails, it closes these feeds with its error, which those who wait on them then
  // get. It retains the feeds until it ends, and the lists are copied.
  ferry_infeed *const *infeeds;
  size_t infeed_count;
  ferry_outfeed *const *outfeeds;
  size_t outfeed_count;
  uint64_t close_on_success; // Nonzero: a success closes them too, as the end of the data.
  // Called exactly once if the start is accepted, after those feeds are closed, and perhaps before
  // the start returns. It may take the results and release the execution. Later programs on the
  // same devices wait for it to return.
  ferry_completion_fn *done;
  void *context;
} ferry_pjrt_execute_options;

// One run of an executable, and then its error or its results.
typedef struct ferry_pjrt_execution ferry_pjrt_execution;

// Checks the arguments, uploads those on the host, and queues the program behind the earlier ones
// on its devices. It blocks for the uploads alone, whose allocation can wait for the whole device.
// `arguments` are the first device's, then the second's, and so on; a mismatch with the parameters
// is FERRY_INVALID_ARGUMENT. The execution retains the buffers, which must be ready, and unchanged
// until it ends. Views and `options`, which may be null, are not needed after the call.
// `*out_execution` is set before any completion is called, and the caller releases it.
FERRY_API FERRY_CHECKED ferry_error *
ferry_pjrt_execution_start(ferry_pjrt_executable *executable, const ferry_pjrt_argument *arguments,
                           size_t count, const ferry_pjrt_execute_options *options,
                           ferry_pjrt_execution **out_execution);

// Blocks, and succeeds once the program has ended, well or not, and its completion has returned.
// Inside that completion it succeeds at once. FERRY_DEADLINE_EXCEEDED and FERRY_CANCELLED mean that
// it is still queued or running.
FERRY_API FERRY_CHECKED ferry_error *ferry_pjrt_execution_wait(ferry_pjrt_execution *execution,
                                                               int64_t timeout_ns,
                                                               ferry_cancel *cancel);

// Blocks as that wait does, then gives the program's error, or hands over a buffer for each result
// of each device in turn, for the caller to release. `count` is the result shape's children times
// the devices, or 0 to leave the results where they are. Taking the results twice gives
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
