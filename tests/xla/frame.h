// Call frames built as XLA builds them, and enough of its runtime to answer a handler.
#ifndef FERRY_TESTS_XLA_FRAME_H
#define FERRY_TESTS_XLA_FRAME_H

#include "ferry/xla.h"
#include "xla/ffi/api.h"

enum {
  FRAME_MAX_BUFFERS = 72,
  FRAME_MAX_ATTRIBUTES = 12,
  FRAME_MAX_RANK = 8,
};

typedef struct frame_buffers {
  size_t count;
  XLA_FFI_Buffer buffers[FRAME_MAX_BUFFERS];
  int64_t dims[FRAME_MAX_BUFFERS][FRAME_MAX_RANK];
  void *pointers[FRAME_MAX_BUFFERS];
} frame_buffers;

typedef struct frame_attribute {
  XLA_FFI_ByteSpan name;
  XLA_FFI_AttrType kind;
  union {
    XLA_FFI_ByteSpan string;
    XLA_FFI_Scalar scalar;
    XLA_FFI_Array array;
    XLA_FFI_Attrs dictionary;
  } value;
  int64_t number; // What a scalar points to.
} frame_attribute;

// It points into itself, so it must not move. Names and strings are borrowed.
typedef struct frame {
  XLA_FFI_Handler *handler;
  XLA_FFI_ExecutionStage stage;
  int32_t xla_ordinal;
  int64_t run_id;
  void *stream;  // With null, asking for the stream fails, as it does on the CPU.
  void *scratch; // What XLA's allocator gives. With null it fails.
  size_t scratch_bytes_in_use;
  frame_buffers operands;
  frame_buffers results;
  size_t attribute_count;
  frame_attribute attributes[FRAME_MAX_ATTRIBUTES];
  XLA_FFI_AttrType kinds[FRAME_MAX_ATTRIBUTES];
  XLA_FFI_ByteSpan *names[FRAME_MAX_ATTRIBUTES];
  void *values[FRAME_MAX_ATTRIBUTES];
} frame;

extern const XLA_FFI_Api frame_api;

// Null if ferry lists no such handler.
XLA_FFI_Handler *frame_find_handler(const char *target, ferry_platform platform);

// Starts a frame with a run ID of its own, and no attributes or buffers.
void frame_begin(frame *call, const char *target, ferry_platform platform);

// Each replaces an attribute of the same name. The first leaves the value to the caller.
frame_attribute *frame_set(frame *call, const char *name, XLA_FFI_AttrType kind);
void frame_set_bytes(frame *call, const char *name, const void *data, size_t bytes);
void frame_set_string(frame *call, const char *name, const char *text);
void frame_set_scalar(frame *call, const char *name, ferry_type type, int64_t bits);
void frame_set_integer(frame *call, const char *name, int64_t value);

// Its attributes sorted by name, as XLA passes them. They can be another frame's dictionary.
XLA_FFI_Attrs frame_list_attributes(frame *call);

// Appends to `operands` or `results`. The text is an array's, such as "f32[2,3]".
void frame_add(frame_buffers *side, const char *shape_text, void *data);
void frame_add_leaf(frame_buffers *side, const ferry_shape *leaf, void *data);

// Sets a dictionary to the attributes of `members`, which is borrowed.
void frame_set_dictionary(frame *call, const char *name, frame *members);

// Runs the handler, and gives its error as one of ferry's.
FERRY_CHECKED ferry_error *frame_call(frame *call);

#endif
