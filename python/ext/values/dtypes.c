#include "values/dtypes.h"

#include <dlpack/dlpack.h>

#include "runtime/errors.h"

#define DTYPE(type, name, kind, code)                                                              \
  [FERRY_TYPE_##type] = {FERRY_TYPE_##type, name, FY_KIND_##kind, code, NULL}

static fy_dtype dtypes[] = {
    DTYPE(PRED, "bool", INTEGER, kDLBool),
    DTYPE(S1, "int1", INTEGER, kDLInt),
    DTYPE(S2, "int2", INTEGER, kDLInt),
    DTYPE(S4, "int4", INTEGER, kDLInt),
    DTYPE(S8, "int8", INTEGER, kDLInt),
    DTYPE(S16, "int16", INTEGER, kDLInt),
    DTYPE(S32, "int32", INTEGER, kDLInt),
    DTYPE(S64, "int64", INTEGER, kDLInt),
    DTYPE(U1, "uint1", INTEGER, kDLUInt),
    DTYPE(U2, "uint2", INTEGER, kDLUInt),
    DTYPE(U4, "uint4", INTEGER, kDLUInt),
    DTYPE(U8, "uint8", INTEGER, kDLUInt),
    DTYPE(U16, "uint16", INTEGER, kDLUInt),
    DTYPE(U32, "uint32", INTEGER, kDLUInt),
    DTYPE(U64, "uint64", INTEGER, kDLUInt),
    DTYPE(F4E2M1FN, "float4_e2m1fn", FLOAT, kDLFloat4_e2m1fn),
    DTYPE(F6E2M3FN, "float6_e2m3fn", FLOAT, kDLFloat6_e2m3fn),
    DTYPE(F6E3M2FN, "float6_e3m2fn", FLOAT, kDLFloat6_e3m2fn),
    DTYPE(F8E3M4, "float8_e3m4", FLOAT, kDLFloat8_e3m4),
    DTYPE(F8E4M3, "float8_e4m3", FLOAT, kDLFloat8_e4m3),
    DTYPE(F8E4M3B11FNUZ, "float8_e4m3b11fnuz", FLOAT, kDLFloat8_e4m3b11fnuz),
    DTYPE(F8E4M3FN, "float8_e4m3fn", FLOAT, kDLFloat8_e4m3fn),
    DTYPE(F8E4M3FNUZ, "float8_e4m3fnuz", FLOAT, kDLFloat8_e4m3fnuz),
    DTYPE(F8E5M2, "float8_e5m2", FLOAT, kDLFloat8_e5m2),
    DTYPE(F8E5M2FNUZ, "float8_e5m2fnuz", FLOAT, kDLFloat8_e5m2fnuz),
    DTYPE(F8E5M3FNU, "float8_e5m3fnu", FLOAT, FY_NO_DLPACK_CODE),
    DTYPE(F8E8M0FNU, "float8_e8m0fnu", FLOAT, kDLFloat8_e8m0fnu),
    DTYPE(BF16, "bfloat16", FLOAT, kDLBfloat),
    DTYPE(F16, "float16", FLOAT, kDLFloat),
    DTYPE(F32, "float32", FLOAT, kDLFloat),
    DTYPE(F64, "float64", FLOAT, kDLFloat),
    DTYPE(C64, "complex64", COMPLEX, kDLComplex),
    DTYPE(C128, "complex128", COMPLEX, kDLComplex),
};

// Importing ml_dtypes registers the names of its types with NumPy.
bool fy_dtypes_init(void) {
  PyObject *ml_dtypes = PyImport_ImportModule("ml_dtypes");
  if (ml_dtypes == NULL) {
    return false;
  }
  Py_DECREF(ml_dtypes);
  for (fy_dtype *dtype = dtypes; dtype < dtypes + FY_COUNT_OF(dtypes); dtype++) {
    if (dtype->name == NULL) {
      continue;
    }
    PyObject *name = PyUnicode_FromString(dtype->name);
    if (name == NULL) {
      return false;
    }
    if (!PyArray_DescrConverter(name, &dtype->descr)) {
      PyErr_Clear();
    }
    Py_DECREF(name);
  }
  return true;
}

const fy_dtype *fy_dtype_of_type(ferry_type type) {
  if ((size_t)type >= FY_COUNT_OF(dtypes) || dtypes[type].name == NULL) {
    fy_refuse("%s has no NumPy dtype", ferry_type_name(type));
    return NULL;
  }
  if (dtypes[type].descr == NULL) {
    fy_raise(FERRY_UNIMPLEMENTED, "%s needs an ml_dtypes that has %s; upgrade it",
             ferry_type_name(type), dtypes[type].name);
    return NULL;
  }
  return &dtypes[type];
}

// NumPy gives C's long and long long different type numbers, although both have 64 bits.
static int canonical_number(const PyArray_Descr *descr) {
  switch (descr->type_num) {
  case NPY_LONGLONG:
    return NPY_LONG;
  case NPY_ULONGLONG:
    return NPY_ULONG;
  default:
    return descr->type_num;
  }
}

const fy_dtype *fy_dtype_find(const PyArray_Descr *descr) {
  int number = canonical_number(descr);
  for (const fy_dtype *dtype = dtypes; dtype < dtypes + FY_COUNT_OF(dtypes); dtype++) {
    if (dtype->descr != NULL && dtype->descr->type_num == number) {
      return dtype;
    }
  }
  return NULL;
}

uint8_t fy_dtype_dlpack_bits(const fy_dtype *dtype) {
  bool has_six = dtype->type == FERRY_TYPE_F6E2M3FN || dtype->type == FERRY_TYPE_F6E3M2FN;
  return has_six ? 6 : (uint8_t)ferry_type_bits(dtype->type);
}

bool fy_dtype_is_padded(const fy_dtype *dtype) {
  return fy_dtype_dlpack_bits(dtype) < ferry_type_bits(dtype->type);
}

const fy_dtype *fy_dtype_find_dlpack(uint8_t code, uint8_t bits) {
  for (const fy_dtype *dtype = dtypes; dtype < dtypes + FY_COUNT_OF(dtypes); dtype++) {
    if (dtype->descr != NULL && dtype->dlpack_code == code && fy_dtype_dlpack_bits(dtype) == bits) {
      return dtype;
    }
  }
  return NULL;
}

const fy_dtype *fy_dtype_of_descr(PyArray_Descr *descr) {
  const fy_dtype *dtype = fy_dtype_find(descr);
  if (dtype == NULL) {
    fy_refuse("the dtype %S is not one of XLA's element types", descr);
  }
  return dtype;
}

void fy_dtype_range(const fy_dtype *dtype, int64_t *out_least, uint64_t *out_greatest) {
  int32_t bits = dtype->type == FERRY_TYPE_PRED ? 1 : ferry_type_bits(dtype->type);
  bool is_signed = dtype->dlpack_code == kDLInt;
  *out_greatest = UINT64_MAX >> (64 - bits) >> is_signed;
  *out_least = is_signed ? -(int64_t)*out_greatest - 1 : 0;
}
