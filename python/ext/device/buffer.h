// An instance of ferry.Buffer. The class itself is in classes/buffer_class.c.
#ifndef FY_EXT_DEVICE_BUFFER_H
#define FY_EXT_DEVICE_BUFFER_H

#include "device/device.h"
#include "device/lease.h"

typedef struct fy_buffer_object {
  PyObject ob_base;
  ferry_buffer *buffer;
  ferry_buffer *base; // What a view keeps alive, borrowed; otherwise `buffer` itself.
  fy_device_object *device;
  ferry_event *filling;  // What must end before the memory holds the value, or null.
  const fy_lease *lease; // Where the memory is a program's, and otherwise null.
  bool is_read_only;     // So its owner said, and DLPack must pass that on.
} fy_buffer_object;

// A transfer of this size goes to ferry's threads, so that the caller can answer Ctrl-C. A shorter
// one is over before anyone could tell.
enum {
  FY_INTERRUPTIBLE_BYTES = 64 << 20
};

extern PyTypeObject *fy_buffer_type;

// Takes `buffer`.
fy_buffer_object *fy_buffer_adopt(ferry_buffer *buffer, fy_device_object *device);

// A buffer of an array shape over `region`. Calls `release(context)` when nothing uses the memory
// any more, on any thread and perhaps without the GIL, or at once on failure.
fy_buffer_object *fy_buffer_wrap(fy_device_object *device, const ferry_shape *shape,
                                 ferry_region region, void (*release)(void *context),
                                 void *context);

// Waits until the memory holds the value, unless a program's stream is still to write it.
bool fy_buffer_wait(fy_buffer_object *self);

// Waits likewise, and gives a new reference to the shape at its live sizes.
ferry_shape *fy_buffer_live_shape(fy_buffer_object *self);

#endif
