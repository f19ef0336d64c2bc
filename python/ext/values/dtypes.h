// XLA's element types as NumPy and DLPack know them.
#ifndef FY_EXT_VALUES_DTYPES_H
#define FY_EXT_VALUES_DTYPES_H

#include "runtime/core.h"

// A number converts to its own kind or a later one.
typedef enum fy_number_kind {
  FY_KIND_NONE,
  FY_KIND_INTEGER, // Includes the booleans, which are 0 and 1.
  FY_KIND_FLOAT,
  FY_KIND_COMPLEX,
} fy_number_kind;

enum {
  FY_NO_DLPACK_CODE = -1
};

typedef struct fy_dtype {
  ferry_type type;
  const char *name; // In NumPy or ml_dtypes.
  fy_number_kind kind;
  int16_t dlpack_code;
  PyArray_Descr *descr; // Null where ml_dtypes is too old to have it.
} fy_dtype;

bool fy_dtypes_init(void);

// Raises for a type that has no NumPy dtype.
const fy_dtype *fy_dtype_of_type(ferry_type type);

// DLPack counts the bits of the value, where ferry_type_bits counts those that it takes. A type is
// padded if it takes more, as a 6-bit float does.
uint8_t fy_dtype_dlpack_bits(const fy_dtype *dtype);
bool fy_dtype_is_padded(const fy_dtype *dtype);

// Each returns null, and raises nothing, where XLA has no such type. Byte order is ignored.
const fy_dtype *fy_dtype_find(const PyArray_Descr *descr);
const fy_dtype *fy_dtype_find_dlpack(uint8_t code, uint8_t bits);

// As fy_dtype_find, but raises.
const fy_dtype *fy_dtype_of_descr(PyArray_Descr *descr);

// The least and the greatest value of an integer type.
void fy_dtype_range(const fy_dtype *dtype, int64_t *out_least, uint64_t *out_greatest);

#endif
