#include "values/shape.h"

#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "values/dtypes.h"

typedef struct shape_object {
  PyObject ob_base;
  ferry_shape *shape;
  Py_hash_t hash; // Zero until it is asked for.
} shape_object;

static PyTypeObject *shape_type;

PyObject *fy_shape_adopt(ferry_shape *shape) {
  shape_object *self = shape ? (shape_object *)PyType_GenericAlloc(shape_type, 0) : NULL;
  if (self == NULL) {
    ferry_shape_release(shape);
    return NULL;
  }
  self->shape = shape;
  return (PyObject *)self;
}

PyObject *fy_shape_object(const ferry_shape *shape) {
  return fy_shape_adopt(ferry_shape_retain(shape));
}

ferry_shape *fy_shape_parse(PyObject *shape_or_text) {
  if (Py_IS_TYPE(shape_or_text, shape_type)) {
    return ferry_shape_retain(((shape_object *)shape_or_text)->shape);
  }
  if (!PyUnicode_Check(shape_or_text)) {
    fy_refuse("%R is neither a ferry.Shape nor its text, such as 'f32[2,3]'", shape_or_text);
    return NULL;
  }
  Py_ssize_t length;
  const char *text = PyUnicode_AsUTF8AndSize(shape_or_text, &length);
  if (text == NULL) {
    fy_blame("the shape's text");
    return NULL;
  }
  ferry_shape *shape = NULL;
  return fy_check(ferry_shape_parse(text, (size_t)length, &shape)) ? shape : NULL;
}

PyObject *fy_shape_text(const ferry_shape *shape) {
  size_t length = ferry_shape_print(shape, NULL, 0);
  char *text = PyMem_Malloc(length + 1);
  if (text == NULL) {
    return PyErr_NoMemory();
  }
  ferry_shape_print(shape, text, length + 1);
  PyObject *result = PyUnicode_FromStringAndSize(text, (Py_ssize_t)length);
  PyMem_Free(text);
  return result;
}

bool fy_refuse_shape(const char *format, const ferry_shape *shape, PyObject *detail) {
  PyObject *text = fy_shape_text(shape);
  if (text != NULL) {
    fy_refuse(format, text, detail);
    Py_DECREF(text);
  }
  return false;
}

ferry_shape *fy_shape_tuple(size_t count, fy_child_maker *make_child, void *context) {
  ferry_shape **children = PyMem_Calloc(count, sizeof *children);
  if (children == NULL) {
    PyErr_NoMemory();
    return NULL;
  }
  size_t made = 0;
  for (; made < count; made++) {
    children[made] = make_child(context, made);
    if (children[made] == NULL) {
      break;
    }
  }
  ferry_shape *tuple = NULL;
  if (made == count) {
    fy_check(ferry_shape_create_tuple((const ferry_shape *const *)children, count, &tuple));
  }
  for (size_t i = 0; i < made; i++) {
    ferry_shape_release(children[i]);
  }
  PyMem_Free(children);
  return tuple;
}

static PyObject *shape_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *kwargs) {
  static char *names[] = {"", NULL};
  PyObject *text;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O:Shape", names, &text)) {
    return NULL;
  }
  return fy_shape_adopt(fy_shape_parse(text));
}

static void shape_dealloc(shape_object *self) {
  ferry_shape_release(self->shape);
  fy_free_object(self);
}

static bool parse_axes(PyObject *sequence, int32_t rank, uint64_t *out_mask) {
  int64_t axes[FERRY_MAX_RANK];
  int32_t count;
  if (!fy_parse_dims(sequence, "dynamic_axes", axes, &count)) {
    return false;
  }
  for (int32_t i = 0; i < count; i++) {
    if (axes[i] >= rank) {
      return fy_refuse("dynamic_axes is %R, but the rank is %d", sequence, rank);
    }
    *out_mask |= UINT64_C(1) << axes[i];
  }
  return true;
}

// `axes` may be null.
static ferry_shape *make_array(PyObject *dtype_like, PyObject *sizes, PyObject *axes) {
  PyArray_Descr *descr;
  if (!PyArray_DescrConverter(dtype_like, &descr)) {
    return NULL;
  }
  const fy_dtype *dtype = fy_dtype_of_descr(descr);
  Py_DECREF((PyObject *)descr);

  int64_t dims[FERRY_MAX_RANK];
  int32_t rank;
  ferry_array_options options = {.struct_size = sizeof options};
  ferry_shape *shape = NULL;
  bool ok = dtype != NULL && fy_parse_dims(sizes, "dims", dims, &rank) &&
            (axes == NULL || parse_axes(axes, rank, &options.dynamic_axes)) &&
            fy_check(ferry_shape_create_array(dtype->type, rank, dims, &options, &shape));
  return ok ? shape : NULL;
}

static PyObject *shape_array(PyObject *Py_UNUSED(self), PyObject *args, PyObject *kwargs) {
  static char *names[] = {"dtype", "dims", "dynamic_axes", NULL};
  PyObject *dtype;
  PyObject *dims;
  PyObject *axes = NULL;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|$O:array", names, &dtype, &dims, &axes)) {
    return NULL;
  }
  return fy_blame_if_null(fy_shape_adopt(make_array(dtype, dims, axes)), "Shape.array");
}

static ferry_shape *parse_item(void *tuple, size_t index) {
  return fy_shape_parse(PyTuple_GetItem(tuple, (Py_ssize_t)index));
}

static PyObject *shape_tuple(PyObject *Py_UNUSED(self), PyObject *sequence) {
  PyObject *items = PySequence_Tuple(sequence);
  ferry_shape *shape =
      items ? fy_shape_tuple((size_t)PyTuple_Size(items), parse_item, items) : NULL;
  Py_XDECREF(items);
  return fy_blame_if_null(fy_shape_adopt(shape), "Shape.tuple");
}

static PyObject *shape_str(shape_object *self) {
  return fy_shape_text(self->shape);
}

static PyObject *shape_repr(PyObject *self) {
  return PyUnicode_FromFormat("ferry.Shape('%S')", self);
}

static PyObject *shape_reduce(shape_object *self, PyObject *Py_UNUSED(unused)) {
  return Py_BuildValue("O(N)", shape_type, fy_shape_text(self->shape));
}

static Py_hash_t shape_hash(shape_object *self) {
  if (self->hash == 0) {
    PyObject *text = fy_shape_text(self->shape);
    if (text == NULL) {
      return -1;
    }
    self->hash = PyObject_Hash(text);
    Py_DECREF(text);
  }
  return self->hash;
}

static PyObject *shape_compare(shape_object *self, PyObject *other, int operation) {
  if (!Py_IS_TYPE(other, shape_type) || (operation != Py_EQ && operation != Py_NE)) {
    return Py_NewRef(Py_NotImplemented);
  }
  bool equal = ferry_shape_equal(self->shape, ((shape_object *)other)->shape);
  return PyBool_FromLong(equal == (operation == Py_EQ));
}

static PyObject *parts(const ferry_shape *shape, size_t count,
                       const ferry_shape *(*part_at)(const ferry_shape *, size_t)) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple != NULL && i < count; i++) {
    PyObject *part = fy_shape_object(part_at(shape, i));
    if (part == NULL || PyTuple_SetItem(tuple, (Py_ssize_t)i, part) < 0) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}

static PyObject *get_children(shape_object *self, void *Py_UNUSED(closure)) {
  return parts(self->shape, ferry_shape_child_count(self->shape), ferry_shape_child);
}

static PyObject *get_leaves(shape_object *self, void *Py_UNUSED(closure)) {
  return parts(self->shape, ferry_shape_leaf_count(self->shape), ferry_shape_leaf);
}

static PyObject *get_dtype(shape_object *self, void *Py_UNUSED(closure)) {
  ferry_type type = ferry_shape_type(self->shape);
  if (ferry_type_bits(type) == 0) {
    return Py_NewRef(Py_None);
  }
  const fy_dtype *dtype = fy_dtype_of_type(type);
  return dtype ? Py_NewRef((PyObject *)dtype->descr) : NULL;
}

static PyObject *get_dims(shape_object *self, void *Py_UNUSED(closure)) {
  return fy_tuple_of_ints(ferry_shape_dims(self->shape), (size_t)ferry_shape_rank(self->shape));
}

static PyObject *get_minor_to_major(shape_object *self, void *Py_UNUSED(closure)) {
  return fy_tuple_of_ints(ferry_shape_minor_to_major(self->shape),
                          (size_t)ferry_shape_rank(self->shape));
}

static PyObject *get_dynamic_axes(shape_object *self, void *Py_UNUSED(closure)) {
  int64_t axes[FERRY_MAX_RANK];
  size_t count = 0;
  for (int32_t axis = 0; axis < ferry_shape_rank(self->shape); axis++) {
    if (ferry_shape_dynamic_axes(self->shape) >> axis & 1) {
      axes[count++] = axis;
    }
  }
  return fy_tuple_of_ints(axes, count);
}

// A shape belongs to no platform, and every platform's pointers are as wide as the host's.
static PyObject *get_device_nbytes(shape_object *self, void *Py_UNUSED(closure)) {
  int32_t pointer_bytes = ferry_platform_pointer_bytes(FERRY_PLATFORM_HOST);
  return PyLong_FromLongLong(ferry_shape_device_bytes(self->shape, pointer_bytes));
}

static PyMethodDef methods[] = {
    {"array", FY_METHOD(shape_array), METH_VARARGS | METH_KEYWORDS | METH_STATIC,
     "array(dtype, dims, *, dynamic_axes=())\n--\n\n"
     "A row-major array shape. On a dynamic axis the dimension is a bound."},
    {"tuple", shape_tuple, METH_O | METH_STATIC, "tuple(children, /)\n--\n\nA tuple of shapes."},
    {"__reduce__", FY_METHOD(shape_reduce), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"children", (getter)get_children, .doc = "A tuple's children; () for an array."},
    {"leaves", (getter)get_leaves, .doc = "The arrays and tokens of the tree, in order."},
    {"dtype", (getter)get_dtype, .doc = "An array's NumPy dtype; None for a tuple or a token."},
    {"dims", (getter)get_dims, .doc = "An array's dimensions, with the bound for a dynamic one."},
    {"dynamic_axes", (getter)get_dynamic_axes, .doc = "The axes whose dimension is a bound."},
    {"minor_to_major", (getter)get_minor_to_major, .doc = "The axes, fastest varying first."},
    {"device_nbytes", (getter)get_device_nbytes,
     .doc = "The size of this node's own device buffer; a tuple's is its index table."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "Shape(text, /)\n--\n\nAn XLA shape, such as '(f32[<=100,3], s4[7]{0:E(4)})'."},
    {Py_tp_new, shape_new},
    {Py_tp_dealloc, shape_dealloc},
    {Py_tp_str, shape_str},
    {Py_tp_repr, shape_repr},
    {Py_tp_hash, shape_hash},
    {Py_tp_richcompare, shape_compare},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

bool fy_shape_init(PyObject *module) {
  static PyType_Spec spec = {"ferry.Shape", sizeof(shape_object), 0, Py_TPFLAGS_IMMUTABLETYPE,
                             slots};
  shape_type = fy_add_type(module, &spec, NULL);
  return shape_type != NULL;
}
