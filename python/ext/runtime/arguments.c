#include "runtime/arguments.h"

#include <math.h>
#include <string.h>

#include "runtime/errors.h"

// Returns the parameter's index, or -1 with an exception.
static Py_ssize_t find_parameter(fy_parameters *parameters, PyObject *keyword) {
  for (Py_ssize_t i = 0; i < FY_MAX_PARAMETERS; i++) {
    if (parameters->interned[i] == keyword) {
      return i;
    }
  }
  for (Py_ssize_t i = 0; i < FY_MAX_PARAMETERS && parameters->names[i] != NULL; i++) {
    if (PyUnicode_CompareWithASCIIString(keyword, parameters->names[i]) == 0) {
      if (parameters->interned[i] == NULL) {
        parameters->interned[i] = PyUnicode_InternFromString(parameters->names[i]);
      }
      return parameters->interned[i] ? i : -1;
    }
  }
  PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R", parameters->function,
               keyword);
  return -1;
}

static bool bind_keywords(fy_parameters *parameters, PyObject *keywords, PyObject *const *values,
                          PyObject **bound) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(keywords); i < count; i++) {
    Py_ssize_t index = find_parameter(parameters, PyTuple_GetItem(keywords, i));
    if (index < 0) {
      return false;
    }
    if (bound[index] != NULL) {
      PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument '%s'",
                   parameters->function, parameters->names[index]);
      return false;
    }
    bound[index] = values[i];
  }
  return true;
}

bool fy_bind_arguments(fy_parameters *parameters, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *keywords, PyObject *out_bound[FY_MAX_PARAMETERS]) {
  if (count > parameters->positional) {
    PyErr_Format(PyExc_TypeError, "%s() got %zd positional arguments, but takes at most %zd",
                 parameters->function, count, parameters->positional);
    return false;
  }
  for (Py_ssize_t i = 0; i < FY_MAX_PARAMETERS; i++) {
    out_bound[i] = i < count ? arguments[i] : NULL;
  }
  if (keywords != NULL && !bind_keywords(parameters, keywords, arguments + count, out_bound)) {
    return false;
  }
  for (Py_ssize_t i = count; i < FY_MAX_PARAMETERS; i++) {
    if (out_bound[i] == NULL && i < parameters->required) {
      PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'", parameters->function,
                   parameters->names[i]);
      return false;
    }
    out_bound[i] = out_bound[i] ? out_bound[i] : Py_None;
  }
  return true;
}

bool fy_parse_timeout(PyObject *seconds, int64_t *out_ns) {
  if (seconds == Py_None) {
    *out_ns = FERRY_FOREVER;
    return true;
  }
  double ns = PyFloat_AsDouble(seconds) * 1e9;
  if (ns < 0 && PyErr_Occurred()) {
    return fy_blame("timeout");
  }
  if (ns < 0 || isnan(ns)) {
    return fy_refuse("timeout is %R; pass seconds from 0 up, or None to wait for ever", seconds);
  }
  // A timeout of over a century counts as none, so that adding it to a clock cannot overflow.
  *out_ns = ns < 0x1p62 ? (int64_t)ceil(ns) : FERRY_FOREVER;
  return true;
}

bool fy_parse_int(PyObject *number, const char *name, int64_t least, int64_t most, int64_t *out) {
  int overflow;
  long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (value == -1 && PyErr_Occurred()) {
    return fy_blame("%s", name);
  }
  if (overflow < 0 || (overflow == 0 && value < least)) {
    return fy_refuse("%s is %R, but must be at least %lld", name, number, (long long)least);
  }
  if (overflow > 0 || value > most) {
    return fy_refuse("%s is %R, but must be at most %lld", name, number, (long long)most);
  }
  *out = value;
  return true;
}

bool fy_parse_option(PyObject *number, const char *name, uint64_t *out) {
  int64_t value = 0;
  bool ok = number == Py_None || fy_parse_int(number, name, 1, INT64_MAX, &value);
  *out = (uint64_t)value;
  return ok;
}

bool fy_parse_flag(PyObject *value, const char *name, bool *out) {
  int truth = value == Py_None ? 0 : PyObject_IsTrue(value);
  *out = truth > 0;
  return truth >= 0 || fy_blame("%s", name);
}

bool fy_parse_dims(PyObject *sequence, const char *name, int64_t out_dims[FERRY_MAX_RANK],
                   int32_t *out_count) {
  Py_ssize_t count = PySequence_Size(sequence);
  if (count < 0) {
    return fy_blame("%s", name);
  }
  if (count > FERRY_MAX_RANK) {
    return fy_refuse("%s has %zd entries, but the limit on rank is %d", name, count,
                     FERRY_MAX_RANK);
  }
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *item = PySequence_GetItem(sequence, i);
    bool ok = item != NULL && fy_parse_int(item, "an entry", 0, INT64_MAX, &out_dims[i]);
    Py_XDECREF(item);
    if (!ok) {
      return fy_blame("%s", name);
    }
  }
  *out_count = (int32_t)count;
  return true;
}

const char *fy_parse_text(PyObject *text, const char *name) {
  if (!PyUnicode_Check(text)) {
    fy_refuse("%s is %R, but must be a str", name, text);
    return NULL;
  }
  Py_ssize_t length;
  const char *bytes = PyUnicode_AsUTF8AndSize(text, &length);
  if (bytes == NULL) {
    fy_blame("%s", name);
  } else if (strlen(bytes) != (size_t)length) {
    fy_refuse("%s is %R, but must have no null character", name, text);
    return NULL;
  }
  return bytes;
}

bool fy_parse_choice(PyObject *text, const char *name, const char *const *choices, int *out_index) {
  for (int i = 0; PyUnicode_Check(text) && choices[i] != NULL; i++) {
    if (PyUnicode_CompareWithASCIIString(text, choices[i]) == 0) {
      *out_index = i;
      return true;
    }
  }
  PyObject *list = PyUnicode_FromFormat("'%s'", choices[0]);
  for (int i = 1; list != NULL && choices[i] != NULL; i++) {
    const char *separator = choices[i + 1] ? ", " : " or ";
    PyUnicode_AppendAndDel(&list, PyUnicode_FromFormat("%s'%s'", separator, choices[i]));
  }
  if (list != NULL) {
    fy_refuse("%s is %R, but must be %U", name, text, list);
    Py_DECREF(list);
  }
  return false;
}
