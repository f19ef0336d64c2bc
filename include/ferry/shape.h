// XLA shapes: arrays with a layout and bounded dynamic dimensions, tokens, and tuples of shapes.
//
// A shape is immutable and counts its references. No call here blocks. The accessors need a valid
// shape; what they return lives as long as it does.
#ifndef FERRY_SHAPE_H
#define FERRY_SHAPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ferry/error.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_MAX_RANK 64
#define FERRY_MAX_TUPLE_DEPTH 256
#define FERRY_MAX_LEAVES (1 << 20) // An empty tuple counts as one here.
#define FERRY_MAX_TUPLES (1 << 21) // In one tree. Only tuples of one child can pass it.
#define FERRY_MAX_SHAPE_TEXT_BYTES (64 << 20)
#define FERRY_MAX_DYNAMIC_BOUND INT32_MAX

// XLA's primitive types, by XLA's numbers.
typedef enum ferry_type {
  FERRY_TYPE_INVALID = 0,
  FERRY_TYPE_PRED = 1,
  FERRY_TYPE_S8 = 2,
  FERRY_TYPE_S16 = 3,
  FERRY_TYPE_S32 = 4,
  FERRY_TYPE_S64 = 5,
  FERRY_TYPE_U8 = 6,
  FERRY_TYPE_U16 = 7,
  FERRY_TYPE_U32 = 8,
  FERRY_TYPE_U64 = 9,
  FERRY_TYPE_F16 = 10,
  FERRY_TYPE_F32 = 11,
  FERRY_TYPE_F64 = 12,
  FERRY_TYPE_TUPLE = 13,
  FERRY_TYPE_C64 = 15,
  FERRY_TYPE_BF16 = 16,
  FERRY_TYPE_TOKEN = 17,
  FERRY_TYPE_C128 = 18,
  FERRY_TYPE_F8E5M2 = 19,
  FERRY_TYPE_F8E4M3FN = 20,
  FERRY_TYPE_S4 = 21,
  FERRY_TYPE_U4 = 22,
  FERRY_TYPE_F8E4M3B11FNUZ = 23,
  FERRY_TYPE_F8E5M2FNUZ = 24,
  FERRY_TYPE_F8E4M3FNUZ = 25,
  FERRY_TYPE_S2 = 26,
  FERRY_TYPE_U2 = 27,
  FERRY_TYPE_F8E4M3 = 28,
  FERRY_TYPE_F8E3M4 = 29,
  FERRY_TYPE_S1 = 30,
  FERRY_TYPE_U1 = 31,
  FERRY_TYPE_F4E2M1FN = 32,
  FERRY_TYPE_F8E8M0FNU = 33,
  FERRY_TYPE_F6E3M2FN = 35,
  FERRY_TYPE_F6E2M3FN = 36,
  FERRY_TYPE_F8E5M3FNU = 37,
} ferry_type;

// XLA's spelling, such as "f32". Null for a number that is no type.
FERRY_API const char *ferry_type_name(ferry_type type);

// The width of an element on a device: 4 for s4, 8 for pred, 0 for what has no elements. On the
// host an element takes whole bytes, and a sub-byte value sits in the low bits.
//
// It is 8 for the 6-bit floats, which XLA does not pack, so they are not sub-byte types here. On
// both sides the value is the low six bits of a byte, and the other two are copied as they are.
FERRY_API int32_t ferry_type_bits(ferry_type type);

typedef struct ferry_shape ferry_shape;

typedef struct ferry_array_options {
  size_t struct_size;
  const int64_t *minor_to_major; // One axis number per dimension. Null: row-major.
  uint64_t dynamic_axes;         // Bit i is set when dims[i] is a bound.
  int64_t element_bits;          // The layout's E(n).
  int64_t memory_space;          // The layout's S(n).
} ferry_array_options;

// Makes an array, or with FERRY_TYPE_TOKEN and rank 0 a token. `options` may be null.
FERRY_API FERRY_CHECKED ferry_error *ferry_shape_create_array(ferry_type type, int32_t rank,
                                                              const int64_t *dims,
                                                              const ferry_array_options *options,
                                                              ferry_shape **out_shape);

// Retains the children.
FERRY_API FERRY_CHECKED ferry_error *
ferry_shape_create_tuple(const ferry_shape *const *children, size_t count, ferry_shape **out_shape);

// Reads XLA's syntax, such as "(f32[<=100,3]{1,0}, s4[7]{0:E(4)})". An error gives the position.
FERRY_API FERRY_CHECKED ferry_error *ferry_shape_parse(const char *text, size_t length,
                                                       ferry_shape **out_shape);

// Writes XLA's canonical text as snprintf would, and returns its whole length.
FERRY_API size_t ferry_shape_print(const ferry_shape *shape, char *text, size_t capacity);

// Returns its argument. Both accept null.
FERRY_API ferry_shape *ferry_shape_retain(const ferry_shape *shape);
FERRY_API void ferry_shape_release(ferry_shape *shape);

// Whether the canonical texts are the same.
FERRY_API bool ferry_shape_equal(const ferry_shape *a, const ferry_shape *b);

FERRY_API ferry_type ferry_shape_type(const ferry_shape *shape);

// An array's parts, as it was made. Tuples and tokens have rank 0.
FERRY_API int32_t ferry_shape_rank(const ferry_shape *shape);
FERRY_API const int64_t *ferry_shape_dims(const ferry_shape *shape);
FERRY_API const int64_t *ferry_shape_minor_to_major(const ferry_shape *shape);
FERRY_API uint64_t ferry_shape_dynamic_axes(const ferry_shape *shape);
FERRY_API int64_t ferry_shape_element_bits(const ferry_shape *shape);
FERRY_API int64_t ferry_shape_memory_space(const ferry_shape *shape);

// A tuple's children. Null for an index past the count.
FERRY_API size_t ferry_shape_child_count(const ferry_shape *shape);
FERRY_API const ferry_shape *ferry_shape_child(const ferry_shape *shape, size_t index);

// The arrays and tokens of a tree, in the order of its text; an array is its own one leaf. Null for
// an index past the count.
FERRY_API size_t ferry_shape_leaf_count(const ferry_shape *shape);
FERRY_API const ferry_shape *ferry_shape_leaf(const ferry_shape *shape, size_t index);

// The tuples in a tree, the root included.
FERRY_API size_t ferry_shape_tuple_count(const ferry_shape *shape);

// The sum of the leaves' ranks. Calls that pass the live sizes of a whole tree use a list of this
// length: every dimension of every leaf in order, static ones included.
FERRY_API size_t ferry_shape_dim_count(const ferry_shape *shape);

// The size of this node's own device buffer: an array's data and, if it is dynamic, its stored
// sizes; a tuple's index table, at `pointer_bytes` an entry.
FERRY_API int64_t ferry_shape_device_bytes(const ferry_shape *shape, int32_t pointer_bytes);

// The device shape for a host shape: sub-byte arrays gain E(n), and memory spaces go.
FERRY_API FERRY_CHECKED ferry_error *ferry_shape_to_device(const ferry_shape *shape,
                                                           ferry_shape **out_shape);

// The shape in the layout that XLA calls compact, which is also the best one for an infeed: every
// array row-major, with no layout attribute.
FERRY_API FERRY_CHECKED ferry_error *ferry_shape_to_compact(const ferry_shape *shape,
                                                            ferry_shape **out_shape);

#ifdef __cplusplus
}
#endif

#endif
