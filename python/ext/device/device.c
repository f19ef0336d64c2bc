#include "device/device.h"

#include "device/managers.h"
#include "runtime/errors.h"

PyTypeObject *fy_device_type;

fy_device_object *fy_device_cast(PyObject *object) {
  if (!Py_IS_TYPE(object, fy_device_type)) {
    fy_refuse("%R is not a ferry.Device", object);
    return NULL;
  }
  return (fy_device_object *)object;
}

static fy_device_object *open_device(ferry_manager *manager, int32_t ordinal,
                                     ferry_subbyte_order subbyte_order, PyObject *manager_owner) {
  ferry_device *device;
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_manager_device(manager, ordinal, &device);
  PyEval_RestoreThread(thread);
  fy_device_object *self =
      fy_check(error) ? (fy_device_object *)PyType_GenericAlloc(fy_device_type, 0) : NULL;
  if (self != NULL) {
    self->device = device;
    self->manager = manager;
    self->platform = ferry_manager_platform(manager);
    self->subbyte_order = subbyte_order;
    self->manager_owner = Py_XNewRef(manager_owner);
  }
  return self;
}

static ferry_error *get_manager(ferry_platform platform, const ferry_manager_options *options,
                                ferry_manager **out_manager) {
  return options ? ferry_manager_create(platform, options, out_manager)
                 : ferry_manager_get(platform, out_manager);
}

// A GPU whose driver is there but fails is an error, not a reason to use the host.
static ferry_error *get_best_manager(const ferry_manager_options *options,
                                     ferry_manager **out_manager) {
  static const ferry_platform gpus[] = {FERRY_PLATFORM_CUDA, FERRY_PLATFORM_ROCM};
  for (size_t i = 0; i < FY_COUNT_OF(gpus); i++) {
    ferry_error *error = get_manager(gpus[i], options, out_manager);
    if (!fy_discard_error(&error, FERRY_UNAVAILABLE)) {
      return error;
    }
  }
  return get_manager(FERRY_PLATFORM_HOST, options, out_manager);
}

fy_device_object *fy_device_create(ferry_platform platform, int32_t ordinal,
                                   const ferry_manager_options *options) {
  ferry_manager *manager;
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error =
      platform ? get_manager(platform, options, &manager) : get_best_manager(options, &manager);
  PyEval_RestoreThread(thread);
  if (!fy_check(error)) {
    return NULL;
  }
  if (options == NULL) {
    return open_device(manager, ordinal, FERRY_SUBBYTE_LSB, NULL);
  }
  PyObject *owner = fy_manager_adopt(manager);
  fy_device_object *self =
      owner ? open_device(manager, ordinal, options->subbyte_order, owner) : NULL;
  Py_XDECREF(owner);
  return self;
}

fy_device_object *fy_device_shared(ferry_platform platform, int32_t ordinal) {
  return fy_device_create(platform, ordinal, NULL);
}

fy_device_object *fy_device_sibling(const fy_device_object *self, int32_t ordinal) {
  return open_device(self->manager, ordinal, self->subbyte_order, self->manager_owner);
}
