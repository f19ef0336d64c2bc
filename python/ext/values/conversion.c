#include "values/conversion.h"

#include "runtime/errors.h"
#include "values/dlpack_tensor.h"

static bool offers_dlpack(PyObject *value) {
  fy_exception pending = fy_exception_set_aside();
  bool offers = PyObject_HasAttrString(value, "__dlpack__");
  fy_exception_restore(pending);
  return offers;
}

// NumPy would take `bytes` for one string, unlike a bytearray.
static PyArrayObject *bytes_as_array(PyObject *bytes) {
  return (PyArrayObject *)PyArray_FromBuffer(bytes, PyArray_DescrFromType(NPY_UINT8), -1, 0);
}

// If NumPy's conversion has failed and the DLPack methods are broken, NumPy's exception is the one
// to raise. For JAX's traced and deleted arrays, only that one explains the cause. The same goes
// for a RuntimeError, which is how an array on a GPU reports that its computation failed.
static PyArrayObject *through_dlpack(PyObject *value) {
  fy_exception first = fy_exception_set_aside();
  PyArrayObject *array = fy_tensor_as_array(value);
  if (array == NULL && first.class != NULL &&
      (PyErr_ExceptionMatches(PyExc_AttributeError) || PyErr_ExceptionMatches(PyExc_TypeError) ||
       PyErr_GivenExceptionMatches(first.class, PyExc_RuntimeError))) {
    fy_exception_restore(first);
    return NULL;
  }
  fy_exception_drop(first);
  return array;
}

// NumPy does not try DLPack, and some tensors, such as PyTorch's of bfloat16, offer nothing else.
PyArrayObject *fy_as_array(PyObject *value) {
  if (PyArray_Check(value)) {
    return (PyArrayObject *)Py_NewRef(value);
  }
  if (PyBytes_CheckExact(value)) {
    return bytes_as_array(value);
  }
  PyArrayObject *array = (PyArrayObject *)PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
  bool has_numbers = array != NULL && PyArray_TYPE(array) != NPY_OBJECT;
  bool was_interrupted = array == NULL && !PyErr_ExceptionMatches(PyExc_Exception);
  if (has_numbers || was_interrupted || !offers_dlpack(value)) {
    return array;
  }
  Py_XDECREF((PyObject *)array);
  return through_dlpack(value);
}

static PyArrayObject *cast(PyArrayObject *array, PyArray_Descr *descr, int requirements) {
  Py_INCREF((PyObject *)descr);
  return (PyArrayObject *)PyArray_FromArray(array, descr, NPY_ARRAY_FORCECAST | requirements);
}

static PyArrayObject *cast_dense(PyArrayObject *array, ferry_type type) {
  return cast(array, fy_dtype_of_type(type)->descr, NPY_ARRAY_CARRAY_RO);
}

static fy_number_kind kind_of_descr(PyArray_Descr *descr) {
  const fy_dtype *dtype = fy_dtype_find(descr);
  if (dtype != NULL) {
    return dtype->kind;
  }
  // The numeric types of NumPy and ml_dtypes that XLA lacks are all floats or complex types.
  if (!PyDataType_ISNUMBER(descr) && !PyDataType_ISUSERDEF(descr)) {
    return FY_KIND_NONE;
  }
  if (descr->type_num == NPY_LONGDOUBLE || PyArray_CanCastSafely(descr->type_num, NPY_DOUBLE)) {
    return FY_KIND_FLOAT;
  }
  bool is_complex =
      descr->type_num == NPY_CLONGDOUBLE || PyArray_CanCastSafely(descr->type_num, NPY_CDOUBLE);
  return is_complex ? FY_KIND_COMPLEX : FY_KIND_NONE;
}

// This goes by the dtype, because PyNumber_Check accepts NumPy's dates and strings.
static fy_number_kind kind_of_scalar(PyObject *scalar) {
  PyArray_Descr *descr = PyArray_DescrFromScalar(scalar);
  if (descr == NULL) {
    PyErr_Clear();
    return FY_KIND_NONE;
  }
  fy_number_kind kind = kind_of_descr(descr);
  Py_DECREF((PyObject *)descr);
  return kind;
}

static fy_number_kind kind_of_object(PyObject *object) {
  if (object == NULL || PyArray_Check(object)) {
    return FY_KIND_NONE;
  }
  if (PyArray_IsScalar(object, Generic)) {
    return kind_of_scalar(object);
  }
  if (PyIndex_Check(object)) {
    return FY_KIND_INTEGER;
  }
  if (PyComplex_Check(object)) {
    return FY_KIND_COMPLEX;
  }
  return PyNumber_Check(object) ? FY_KIND_FLOAT : FY_KIND_NONE;
}

static fy_number_kind kind_of_objects(PyArrayObject *dense) {
  PyObject **objects = PyArray_DATA(dense);
  fy_number_kind highest = FY_KIND_INTEGER;
  for (npy_intp i = 0, count = PyArray_SIZE(dense); i < count; i++) {
    fy_number_kind kind = kind_of_object(objects[i]);
    if (kind == FY_KIND_NONE) {
      return kind;
    }
    highest = kind > highest ? kind : highest;
  }
  return highest;
}

static bool check_kind(fy_number_kind kind, PyArrayObject *array, const fy_dtype *dtype) {
  if (kind == FY_KIND_NONE) {
    return fy_refuse("expected %s, got %S, which is not a type of number", dtype->name,
                     PyArray_DESCR(array));
  }
  if (kind > dtype->kind) {
    return fy_refuse("expected %s, got %S, which would lose its %s part; convert it first",
                     dtype->name, PyArray_DESCR(array),
                     kind == FY_KIND_COMPLEX ? "imaginary" : "fractional");
  }
  return true;
}

// The index of the first element outside the range, or `count`. Wrapping arithmetic makes it one
// comparison, for signed and unsigned elements alike.
static npy_intp find_outside(const uint64_t *elements, npy_intp count, int64_t least,
                             uint64_t greatest) {
  uint64_t width = greatest - (uint64_t)least;
  npy_intp index = 0;
  while (index < count && elements[index] - (uint64_t)least <= width) {
    index++;
  }
  return index;
}

static bool check_fit(PyArrayObject *array, const fy_dtype *dtype) {
  const fy_dtype *source = fy_dtype_find(PyArray_DESCR(array));
  int64_t source_least;
  int64_t least;
  uint64_t source_greatest;
  uint64_t greatest;
  fy_dtype_range(source, &source_least, &source_greatest);
  fy_dtype_range(dtype, &least, &greatest);
  if (least <= source_least && source_greatest <= greatest) {
    return true;
  }

  bool is_signed = source_least < 0;
  PyArrayObject *wide = cast_dense(array, is_signed ? FERRY_TYPE_S64 : FERRY_TYPE_U64);
  if (wide == NULL) {
    return false;
  }
  const uint64_t *elements = PyArray_DATA(wide);
  npy_intp count = PyArray_SIZE(wide);
  npy_intp index = find_outside(elements, count, least > source_least ? least : source_least,
                                greatest < source_greatest ? greatest : source_greatest);
  if (index < count) {
    fy_refuse(is_signed ? "expected %s, got %s with the value %lld, which does not fit"
                        : "expected %s, got %s with the value %llu, which does not fit",
              dtype->name, source->name, (unsigned long long)elements[index]);
  }
  Py_DECREF((PyObject *)wide);
  return index == count;
}

// Older ml_dtypes cannot cast between some of its own types, all of which fit in a double.
static PyArrayObject *cast_any(PyArrayObject *array, PyArray_Descr *descr) {
  if (PyArray_CanCastTypeTo(PyArray_DESCR(array), descr, NPY_UNSAFE_CASTING)) {
    return cast(array, descr, 0);
  }
  PyArrayObject *wide = cast_dense(array, FERRY_TYPE_F64);
  PyArrayObject *result = wide ? cast(wide, descr, 0) : NULL;
  Py_XDECREF((PyObject *)wide);
  return result;
}

static PyArrayObject *convert_numbers(PyArrayObject *array, const fy_dtype *dtype) {
  bool ok = check_kind(kind_of_descr(PyArray_DESCR(array)), array, dtype) &&
            (dtype->kind != FY_KIND_INTEGER || check_fit(array, dtype));
  return ok ? cast_any(array, dtype->descr) : NULL;
}

// NumPy's casts from objects wrap some values that are out of range, so each is read here.
static PyArrayObject *read_integers(PyArrayObject *dense, const fy_dtype *dtype) {
  bool is_unsigned = dtype->type == FERRY_TYPE_U64;
  PyArrayObject *result = (PyArrayObject *)PyArray_SimpleNew(
      PyArray_NDIM(dense), PyArray_DIMS(dense), is_unsigned ? NPY_UINT64 : NPY_INT64);
  PyObject **objects = PyArray_DATA(dense);
  for (npy_intp i = 0, count = PyArray_SIZE(dense); result != NULL && i < count; i++) {
    PyObject *number = PyNumber_Long(objects[i]);
    if (number != NULL) {
      ((uint64_t *)PyArray_DATA(result))[i] =
          is_unsigned ? PyLong_AsUnsignedLongLong(number) : (uint64_t)PyLong_AsLongLong(number);
      Py_DECREF(number);
    }
    if (PyErr_Occurred()) {
      fy_blame("expected %s, got an integer that does not fit", dtype->name);
      Py_CLEAR(result);
    }
  }
  return result;
}

// Goes through the widest type of the kind, which is all that ml_dtypes can cast from.
static PyArrayObject *convert_objects(PyObject *value, PyArrayObject *array,
                                      const fy_dtype *dtype) {
  PyArrayObject *dense = (PyArrayObject *)PyArray_FromAny(value, PyArray_DescrFromType(NPY_OBJECT),
                                                          0, 0, NPY_ARRAY_CARRAY_RO, NULL);
  PyArrayObject *wide = NULL;
  if (dense != NULL && check_kind(kind_of_objects(dense), array, dtype)) {
    ferry_type widest = dtype->kind == FY_KIND_FLOAT ? FERRY_TYPE_F64 : FERRY_TYPE_C128;
    wide = dtype->kind == FY_KIND_INTEGER ? read_integers(dense, dtype) : cast_dense(dense, widest);
  }
  PyArrayObject *result = wide ? convert_numbers(wide, dtype) : NULL;
  Py_XDECREF((PyObject *)wide);
  Py_XDECREF((PyObject *)dense);
  return result;
}

PyArrayObject *fy_convert(PyObject *value, PyArrayObject *array, const fy_dtype *dtype) {
  // NumPy guesses float64 for an empty list, and for integers on both sides of 2^63.
  bool may_be_integers = dtype->kind == FY_KIND_INTEGER && PyArray_TYPE(array) == NPY_DOUBLE &&
                         (PyList_Check(value) || PyTuple_Check(value));
  if (may_be_integers || PyArray_TYPE(array) == NPY_OBJECT) {
    return convert_objects(value, array, dtype);
  }
  return convert_numbers(array, dtype);
}
