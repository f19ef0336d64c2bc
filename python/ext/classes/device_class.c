#include "classes/device_class.h"

#include "device/managers.h"
#include "device/pinned.h"
#include "device/registration.h"
#include "device/upload.h"
#include "runtime/arguments.h"
#include "runtime/errors.h"

static bool parse_platform(PyObject *name, ferry_platform *out_platform) {
  static const char *const names[] = {"host", "cuda", "rocm", NULL};
  int index = -1;
  bool ok = name == Py_None || fy_parse_choice(name, "platform", names, &index);
  *out_platform = (ferry_platform)(FERRY_PLATFORM_HOST + index);
  return ok;
}

static bool parse_ordinal(PyObject *number, int32_t *out_ordinal) {
  int64_t ordinal = 0;
  bool ok = number == NULL || fy_parse_int(number, "ordinal", 0, INT32_MAX, &ordinal);
  *out_ordinal = (int32_t)ordinal;
  return ok;
}

static bool parse_options(PyObject *limit, PyObject *strict, PyObject *order, PyObject *count,
                          ferry_manager_options *options) {
  static const char *const orders[] = {[FERRY_SUBBYTE_LSB] = "lsb", [FERRY_SUBBYTE_MSB] = "msb", 0};
  int order_index = FERRY_SUBBYTE_LSB;
  bool is_strict = false;
  bool ok = fy_parse_option(limit, "pinned_limit", &options->pinned_limit_bytes) &&
            fy_parse_flag(strict, "strict_pinning", &is_strict) &&
            (order == Py_None || fy_parse_choice(order, "subbyte_order", orders, &order_index)) &&
            fy_parse_option(count, "host_device_count", &options->host_device_count);
  options->strict_pinning = is_strict;
  options->subbyte_order = (uint32_t)order_index;
  return ok;
}

// Registrations go first, since each keeps its manager from being destroyed.
static void free_retired(void) {
  fy_close_retired_registrations();
  fy_destroy_retired_managers();
}

static PyObject *device_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *kwargs) {
  static char *names[] = {
      "platform",      "ordinal",           "pinned_limit", "strict_pinning",
      "subbyte_order", "host_device_count", NULL,
  };
  PyObject *name = Py_None;
  PyObject *number = NULL;
  PyObject *limit = Py_None;
  PyObject *strict = Py_None;
  PyObject *order = Py_None;
  PyObject *count = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|OO$OOOO:Device", names, &name, &number, &limit,
                                   &strict, &order, &count)) {
    return NULL;
  }
  ferry_platform platform;
  int32_t ordinal;
  ferry_manager_options options = {.struct_size = sizeof options};
  if (!parse_platform(name, &platform) || !parse_ordinal(number, &ordinal) ||
      !parse_options(limit, strict, order, count, &options)) {
    return fy_blame_if_null(NULL, "Device");
  }
  free_retired();
  bool is_shared = limit == Py_None && strict == Py_None && order == Py_None && count == Py_None;
  return (PyObject *)fy_device_create(platform, ordinal, is_shared ? NULL : &options);
}

static void device_dealloc(fy_device_object *self) {
  Py_XDECREF(self->manager_owner);
  fy_free_object(self);
}

static PyObject *device_sibling(fy_device_object *self, PyObject *number) {
  int32_t ordinal;
  if (!parse_ordinal(number, &ordinal)) {
    return NULL;
  }
  return (PyObject *)fy_device_sibling(self, ordinal);
}

static PyObject *device_trim(fy_device_object *self, PyObject *Py_UNUSED(unused)) {
  free_retired();
  PyThreadState *thread = PyEval_SaveThread();
  ferry_error *error = ferry_manager_trim(self->manager);
  PyEval_RestoreThread(thread);
  return fy_none_if(fy_check(error));
}

static PyObject *device_repr(fy_device_object *self) {
  return PyUnicode_FromFormat("ferry.Device('%s', %d)", ferry_platform_name(self->platform),
                              ferry_device_ordinal(self->device));
}

static Py_hash_t device_hash(fy_device_object *self) {
  return (Py_hash_t)((uintptr_t)self->device / sizeof(void *));
}

static PyObject *device_compare(fy_device_object *self, PyObject *other, int operation) {
  if (!Py_IS_TYPE(other, fy_device_type) || (operation != Py_EQ && operation != Py_NE)) {
    return Py_NewRef(Py_NotImplemented);
  }
  bool equal = self->device == ((fy_device_object *)other)->device;
  return PyBool_FromLong(equal == (operation == Py_EQ));
}

static PyObject *get_platform(fy_device_object *self, void *Py_UNUSED(closure)) {
  return PyUnicode_FromString(ferry_platform_name(self->platform));
}

static PyObject *get_ordinal(fy_device_object *self, void *Py_UNUSED(closure)) {
  return PyLong_FromLong(ferry_device_ordinal(self->device));
}

static PyObject *get_name(fy_device_object *self, void *Py_UNUSED(closure)) {
  return PyUnicode_FromFormat("%s", ferry_device_name(self->device));
}

static PyObject *get_pci_address(fy_device_object *self, void *Py_UNUSED(closure)) {
  const char *address = ferry_device_pci_address(self->device);
  return *address ? PyUnicode_FromString(address) : Py_NewRef(Py_None);
}

static PyObject *get_numa_node(fy_device_object *self, void *Py_UNUSED(closure)) {
  int32_t node = ferry_device_numa_node(self->device);
  return node >= 0 ? PyLong_FromLong(node) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"sibling", FY_METHOD(device_sibling), METH_O,
     "sibling($self, ordinal, /)\n--\n\nAnother device of the same manager."},
    {"put", FY_METHOD(fy_device_put), METH_FASTCALL | METH_KEYWORDS,
     "put($self, /, value, shape=None, lend=False)\n--\n\n"
     "Copy an array, or nested tuples of arrays, into a new buffer."},
    {"_start_upload", FY_METHOD(fy_device_start_upload), METH_VARARGS,
     "_start_upload($self, arrays, addresses, owner, /)\n--\n\n"
     "Start to copy each array to an address in the device's memory, which owner keeps valid."},
    {"pinned_empty", FY_METHOD(fy_device_pinned_empty), METH_VARARGS | METH_KEYWORDS,
     "pinned_empty($self, /, shape, dtype, *, exported=False)\n--\n\n"
     "An uninitialised array in the pinned pool.\n\n"
     "With `exported`, its memory outlasts the copies that other libraries have queued."},
    {"pin", FY_METHOD(fy_device_pin), METH_O,
     "pin($self, memory, /)\n--\n\n"
     "Pin an array, a CPU tensor or a buffer where it is, until the result is closed."},
    {"pinned_stats", FY_METHOD(fy_device_pinned_stats), METH_NOARGS,
     "pinned_stats($self, /)\n--\n\nThe counters of the pinned pool."},
    {"trim", FY_METHOD(device_trim), METH_NOARGS,
     "trim($self, /)\n--\n\n"
     "Give idle memory back to the driver, which can wait for the whole device."},
    {0},
};

static PyGetSetDef properties[] = {
    {"platform", (getter)get_platform, .doc = "'host', 'cuda' or 'rocm'."},
    {"ordinal", (getter)get_ordinal, .doc = "The driver's number for the device."},
    {"name", (getter)get_name, .doc = "The model's name."},
    {"pci_address", (getter)get_pci_address, .doc = "Such as '0000:3b:00.0', or None."},
    {"numa_node", (getter)get_numa_node, .doc = "The NUMA node that it is attached to, or None."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "Device(platform=None, ordinal=0, *, pinned_limit=None, strict_pinning=None, "
                "subbyte_order=None, host_device_count=None)\n--\n\n"
                "One device. With no platform it is the first GPU, else the host.\n\n"
                "Any keyword option gives it a manager, and so a pinned pool, of its own."},
    {Py_tp_new, device_new},
    {Py_tp_dealloc, device_dealloc},
    {Py_tp_repr, device_repr},
    {Py_tp_hash, device_hash},
    {Py_tp_richcompare, device_compare},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

bool fy_device_class_init(PyObject *module) {
  static PyType_Spec spec = {"ferry.Device", sizeof(fy_device_object), 0, Py_TPFLAGS_IMMUTABLETYPE,
                             slots};
  fy_device_type = fy_add_type(module, &spec, NULL);
  return fy_device_type != NULL;
}
