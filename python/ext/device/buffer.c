#include "device/buffer.h"

#include "runtime/errors.h"
#include "runtime/wait.h"

PyTypeObject *fy_buffer_type;

fy_buffer_object *fy_buffer_adopt(ferry_buffer *buffer, fy_device_object *device) {
  fy_buffer_object *self = (fy_buffer_object *)PyType_GenericAlloc(fy_buffer_type, 0);
  if (self == NULL) {
    ferry_buffer_release(buffer);
    return NULL;
  }
  self->buffer = buffer;
  self->base = buffer;
  self->device = (fy_device_object *)Py_NewRef((PyObject *)device);
  return self;
}

fy_buffer_object *fy_buffer_wrap(fy_device_object *device, const ferry_shape *shape,
                                 ferry_region region, void (*release)(void *context),
                                 void *context) {
  return fy_buffer_wrap_leaves(device, shape, &region, release, context);
}

fy_buffer_object *fy_buffer_wrap_leaves(fy_device_object *device, const ferry_shape *shape,
                                        const ferry_region *regions, void (*release)(void *context),
                                        void *context) {
  size_t count = ferry_shape_leaf_count(shape);
  ferry_wrap_options options = {
      .struct_size = sizeof options, .release = release, .release_context = context};
  ferry_buffer *buffer;
  if (!fy_check(ferry_buffer_wrap(device->device, shape, regions, count, &options, &buffer))) {
    release(context);
    return NULL;
  }
  return fy_buffer_adopt(buffer, device);
}

bool fy_buffer_wait(fy_buffer_object *self) {
  return fy_lease_check(self->lease) && (self->filling == NULL || fy_wait_for_event(self->filling));
}

ferry_shape *fy_buffer_live_shape(fy_buffer_object *self) {
  if (!fy_buffer_wait(self)) {
    return NULL;
  }
  ferry_shape *shape;
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_buffer_read_shape(self->buffer, NULL, &shape);
  PyEval_RestoreThread(thread);
  return fy_check(error) ? shape : NULL;
}
