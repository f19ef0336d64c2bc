// Send/recv channels: a host callback for runtimes that move values by channel ID.
//
// Each leaf of the operands and of the results has a channel, which carries one value a round: the
// ferry_shape_device_bytes of that leaf, as the device holds them, with a dynamic leaf compacted.
// The nth value on every channel belongs to the nth round. Operands may arrive in any order; the
// thread that completes a round's operands calls the function, or leaves that to a thread that is
// still in an earlier round. With no operands, the first receiver of each round calls it.
//
// An unknown ID gives FERRY_NOT_FOUND, and a wrong size FERRY_INVALID_ARGUMENT.
#ifndef FERRY_CHANNEL_H
#define FERRY_CHANNEL_H

#include "ferry/callback.h"

#ifdef __cplusplus
extern "C" {
#endif

// The channels of one call site on one device.
typedef struct ferry_channels ferry_channels;

typedef struct ferry_channels_options {
  size_t struct_size;
  const ferry_call_site_options *site; // Required, and of the kind FERRY_CALL_HOST.
  const int64_t *operand_ids;          // One for each leaf. No ID may appear twice in a list.
  const int64_t *result_ids;
  uint64_t capacity_rounds; // How many may be begun and not yet fully received. Default: 64.
} ferry_channels_options;

// Copies what it needs from `options`. The function is looked up in each round, and like any host
// callback it follows the device's deferred calls.
FERRY_API FERRY_CHECKED ferry_error *ferry_channels_create(ferry_device *device,
                                                           const ferry_channels_options *options,
                                                           ferry_channels **out_channels);

// Closes the channels first. No other call may still be using them, such as a send that has run a
// receiver's `done` and not yet returned. Accepts null.
FERRY_API void ferry_channels_destroy(ferry_channels *channels);

// Copies the next `bytes` of an operand whose whole size the sender takes to be `total_bytes`. It
// waits only while the rounds are at their capacity, and for the device's deferred calls. The send
// that calls the function gives the function's error, as every receiver of that round does; after
// any other error it took nothing.
FERRY_API FERRY_CHECKED ferry_error *ferry_channels_send(ferry_channels *channels, int64_t id,
                                                         const void *chunk, size_t bytes,
                                                         size_t total_bytes, int64_t timeout_ns,
                                                         ferry_cancel *cancel);

typedef struct ferry_receiver {
  size_t struct_size;
  size_t total_bytes;   // The size that the receiver expects, which must be the result's.
  size_t granule_bytes; // The size of each chunk but perhaps the last. Default: all in one.
  // Gets the chunks in order, each lent until it returns, and none if the function failed or the
  // result has no bytes. An error ends the receive and uses up the value.
  ferry_error *(*take_chunk)(void *context, const void *chunk, size_t bytes);
  void *context;
} ferry_receiver;

// Waits for the channel's next result and passes it to `receiver`, or gives the function's error. A
// timeout or a cancellation takes nothing.
FERRY_API FERRY_CHECKED ferry_error *ferry_channels_receive(ferry_channels *channels, int64_t id,
                                                            const ferry_receiver *receiver,
                                                            int64_t timeout_ns,
                                                            ferry_cancel *cancel);

// The same without the wait, for a runtime that asks for a result before it sends the operands.
// `done` gets the receiver's context. `take_chunk` and `done` run on this thread if the result is
// ready, and otherwise on the one that calls the function or closes the channels. `receiver` is
// copied. If this call fails, neither runs.
FERRY_API FERRY_CHECKED ferry_error *ferry_channels_receive_async(ferry_channels *channels,
                                                                  int64_t id,
                                                                  const ferry_receiver *receiver,
                                                                  ferry_completion_fn *done);

// Ends every send and receive that is waiting, and refuses later ones, with `reason`, which is only
// borrowed, or with FERRY_CANCELLED for null. Only the first close counts. Accepts null.
FERRY_API void ferry_channels_close(ferry_channels *channels, const ferry_error *reason);

#ifdef __cplusplus
}
#endif

#endif
