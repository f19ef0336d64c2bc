// What an outfeed's reader gets: Message, and the arrays in it.
#ifndef FY_EXT_FEEDS_MESSAGE_H
#define FY_EXT_FEEDS_MESSAGE_H

#include "runtime/core.h"

bool fy_message_init(PyObject *module);

// Each makes a Message, and takes ferry's. `unflatten` is a function of the tuple of leaves, or
// None where the one leaf is the value.

// The arrays are the message's own memory if the feed can spare it. `device` is then kept with it.
PyObject *fy_message_of_one(ferry_message *message, PyObject *unflatten, PyObject *device,
                            int64_t device_id);

// Stacks messages of the same shapes on a new first axis.
PyObject *fy_message_of_batch(ferry_message *const *messages, size_t count, PyObject *unflatten,
                              int64_t device_id);

#endif
