// An instance of ferry.Buffer. The class itself is in classes/buffer_class.c.
#ifndef FY_EXT_DEVICE_BUFFER_H
#define FY_EXT_DEVICE_BUFFER_H

#include "device/device.h"
#include "device/lease.h"

typedef struct fy_buffer_object {
  PyObject ob_base;
  ferry_buffer *buffer;
  ferry_buffer *base; // For a view, the buffer that owns the memory; otherwise `buffer`. Borrowed.
  fy_device_object *device;
  ferry_event *filling;  // Ends once the memory holds the value. May be null.
  const fy_lease *lease; // Null unless a program has lent the memory.
  bool is_read_only;     // Set by the memory's owner, and passed on through DLPack.
} fy_buffer_object;

// A transfer of this size goes to ferry's threads, so that the caller can answer Ctrl-C. A shorter
// one ends too soon for that to matter.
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

// The same for any shape, with a region for each leaf. A tuple gets no index table.
fy_buffer_object *fy_buffer_wrap_leaves(fy_device_object *device, const ferry_shape *shape,
                                        const ferry_region *regions, void (*release)(void *context),
                                        void *context);

// Waits for `filling`, and raises if the lease has ended. It does not wait for a program's stream:
// fy_lease_make_ready does that.
bool fy_buffer_wait(fy_buffer_object *self);

// Waits likewise, and gives a new reference to the shape at its live sizes.
ferry_shape *fy_buffer_live_shape(fy_buffer_object *self);

#endif
