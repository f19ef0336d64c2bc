#include "classes/buffer_class.h"

#include "device/download.h"
#include "dlpack/export.h"
#include "runtime/errors.h"
#include "runtime/pending.h"
#include "values/shape.h"

static void buffer_dealloc(fy_buffer_object *self) {
  ferry_event_release(self->filling);
  ferry_buffer_release(self->buffer);
  Py_DECREF((PyObject *)self->device);
  fy_free_object(self);
  fy_pending_run();
}

static PyObject *buffer_read_shape(fy_buffer_object *self, PyObject *Py_UNUSED(unused)) {
  return fy_shape_adopt(fy_buffer_live_shape(self));
}

static PyObject *buffer_wait(fy_buffer_object *self, PyObject *Py_UNUSED(unused)) {
  return fy_none_if(fy_buffer_wait(self));
}

static void release_base(void *buffer) {
  ferry_buffer_release(buffer);
}

// A tuple's own memory is its index table.
static ferry_region own_region(const ferry_buffer *buffer) {
  bool is_tuple = ferry_shape_type(ferry_buffer_shape(buffer)) == FERRY_TYPE_TUPLE;
  ferry_region region = *(is_tuple ? ferry_buffer_tables(buffer) : ferry_buffer_leaves(buffer));
  region.padded_sizes = NULL;
  return region;
}

static fy_buffer_object *make_view(fy_buffer_object *self, const ferry_shape *shape) {
  if (ferry_shape_type(shape) == FERRY_TYPE_TUPLE) {
    fy_refuse_shape("%U is a tuple, but a view is one array", shape, NULL);
    return NULL;
  }
  if (!fy_buffer_wait(self)) {
    return NULL;
  }
  // If a view held its parent view and not the base, freeing a long chain could overflow the stack.
  fy_buffer_object *view = fy_buffer_wrap(self->device, shape, own_region(self->buffer),
                                          release_base, ferry_buffer_retain(self->base));
  if (view != NULL) {
    view->base = self->base;
    view->lease = self->lease;
    view->is_read_only = self->is_read_only;
  }
  return view;
}

static PyObject *buffer_view(fy_buffer_object *self, PyObject *args, PyObject *kwargs) {
  static char *names[] = {"shape", NULL};
  PyObject *shape_or_text;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O:view", names, &shape_or_text)) {
    return NULL;
  }
  ferry_shape *shape = fy_shape_parse(shape_or_text);
  fy_buffer_object *view = shape ? make_view(self, shape) : NULL;
  ferry_shape_release(shape);
  return fy_blame_if_null((PyObject *)view, "view");
}

// Without this method NumPy would make a 0-d array of objects. Returning a copy would be worse:
// what a device call wrote to that copy would never reach its output.
static PyObject *buffer_array(PyObject *self, PyObject *Py_UNUSED(args),
                              PyObject *Py_UNUSED(kwargs)) {
  fy_refuse("%R is no NumPy array: copy it with get(), or share it with from_dlpack", self);
  return NULL;
}

static PyObject *get_shape(fy_buffer_object *self, void *Py_UNUSED(closure)) {
  return fy_shape_object(ferry_buffer_shape(self->buffer));
}

static PyObject *buffer_repr(fy_buffer_object *self) {
  PyObject *shape = get_shape(self, NULL);
  PyObject *text =
      shape ? PyUnicode_FromFormat("<ferry.Buffer %S on %R>", shape, self->device) : NULL;
  Py_XDECREF(shape);
  return text;
}

static PyMethodDef methods[] = {
    {"read_shape", FY_METHOD(buffer_read_shape), METH_NOARGS,
     "read_shape($self, /)\n--\n\n"
     "The shape at the live dimensions, which are read from the device."},
    {"get", FY_METHOD(fy_buffer_get), METH_FASTCALL | METH_KEYWORDS,
     "get($self, /, out=None)\n--\n\n"
     "The live elements as NumPy arrays, in nested tuples for a tuple."},
    {"view", FY_METHOD(buffer_view), METH_VARARGS | METH_KEYWORDS,
     "view($self, /, shape)\n--\n\nThe same memory under another array shape that fits in it."},
    {"_wait", FY_METHOD(buffer_wait), METH_NOARGS,
     "_wait($self, /)\n--\n\nWait until the memory holds the value."},
    {"__array__", FY_METHOD(buffer_array), METH_VARARGS | METH_KEYWORDS,
     "__array__($self, /, dtype=None, copy=None)\n--\n\nRefused: use get or from_dlpack."},
    {"__dlpack__", FY_METHOD(fy_buffer_dlpack), METH_VARARGS | METH_KEYWORDS,
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
     "Share the live elements with another framework."},
    {"__dlpack_device__", FY_METHOD(fy_buffer_dlpack_device), METH_NOARGS,
     "__dlpack_device__($self, /)\n--\n\nDLPack's device type, and the ordinal."},
    {0},
};

static PyGetSetDef properties[] = {
    {"shape", (getter)get_shape, .doc = "The shape as allocated."},
    {0},
};

static PyMemberDef members[] = {
    {"device", T_OBJECT_EX, offsetof(fy_buffer_object, device), READONLY, "Where the memory is."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "An array, or a tree of arrays, in a device's memory."},
    {Py_tp_dealloc, buffer_dealloc},
    {Py_tp_repr, buffer_repr},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_members, members},
    {0},
};

bool fy_buffer_class_init(PyObject *module) {
  static PyType_Spec spec = {"ferry.Buffer", sizeof(fy_buffer_object), 0,
                             Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  fy_buffer_type = fy_add_type(module, &spec, NULL);
  return fy_buffer_type != NULL;
}
