// ferry's own copy of a custom call's attributes, and checked access to it.
#ifndef FY_XLA_FFI_ATTRIBUTES_H
#define FY_XLA_FFI_ATTRIBUTES_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "ferry/shape.h"
#include "xla/ffi/api.h"

typedef struct fy_attributes {
  struct fy_attribute *items;
  size_t count;
  size_t total_bytes; // Of all names and values, nested ones included.
} fy_attributes;

// In a copy the name and the data are followed by a zero byte, and the data is aligned.
typedef struct fy_attribute {
  const char *name;
  size_t name_bytes;
  XLA_FFI_AttrType kind;
  ferry_type type; // Of a scalar, or of an array's elements.
  const char *data;
  size_t bytes;
  fy_attributes members; // Of a dictionary.
} fy_attribute;

// `out_copy` needs freeing even after a failure.
FERRY_CHECKED ferry_error *fy_attributes_copy(const XLA_FFI_Attrs *given, fy_attributes *out_copy);
void fy_attributes_free(fy_attributes *copy);
bool fy_attributes_match(const fy_attributes *copy, const XLA_FFI_Attrs *given);

// Null if there is none of that name.
const fy_attribute *fy_attributes_find(const fy_attributes *attributes, const char *name);

// Checks the `version` attribute, and that every other is among `known`, which ends with null.
FERRY_CHECKED ferry_error *fy_attributes_check(const fy_attributes *attributes,
                                               const char *const *known);

// A missing flag is false. The others are required, and a name is a string that C can hold.
FERRY_CHECKED ferry_error *fy_attributes_flag(const fy_attributes *attributes, const char *name,
                                              bool *out_flag);
FERRY_CHECKED ferry_error *fy_attributes_string(const fy_attributes *attributes, const char *name,
                                                const fy_attribute **out_string);
FERRY_CHECKED ferry_error *fy_attributes_name(const fy_attributes *attributes, const char *name,
                                              const char **out_text);

#endif
